//! `mm setup`, and the offer of it to somebody who has no server.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use mm_proto::v1::{
    CheckFirstRunRequest, EngineDownload, ModelOption, PlanSetupRequest, PlanSetupResponse,
    PulledModel,
};

use super::{
    context::Context,
    downloads::{self, size},
    tune,
};
use crate::{
    daemon::{Daemon, explain},
    exit::UsageError,
    home,
    output::note,
    render::{safe, usage},
};

impl Context {
    pub async fn setup(&self, yes: bool, tunes: bool) -> Result<()> {
        let named = Some(self.daemon.options.overrides().model).filter(|name| !name.is_empty());
        let model = set_up(&self.daemon, named, yes).await?;
        if tunes {
            tune::briefly(&self.daemon, &model.name).await;
        }
        let text = format!("{} Run `mm` to start.", outcome(&model));
        self.report(&downloads::document(&model), &text)
    }
}

/// Asks on the terminal, which must not be in raw mode.
pub async fn offer(daemon: &Daemon) -> Result<()> {
    if !is_attended() || daemon.options.latest {
        return Ok(());
    }
    let request = CheckFirstRunRequest {
        caller: daemon.caller(),
    };
    // Opening the session reports whatever is wrong with the settings.
    let reply = daemon.engine().check_first_run(request).await;
    if reply.is_ok_and(|reply| reply.get_ref().first_run) {
        say(
            "No model server is running. mm can run a model itself, and asks before each download.",
        );
        if agrees("Run `mm setup` now?")? {
            let model = set_up(daemon, None, false).await?;
            tune::briefly(daemon, &model.name).await;
            say(&outcome(&model));
        }
    }
    Ok(())
}

async fn set_up(daemon: &Daemon, named: Option<String>, yes: bool) -> Result<PulledModel> {
    let plan = plan_with_engine(daemon, yes).await?;
    say(&describe_machine(&plan));
    if let Some(build) = plan.build.as_ref().filter(|it| !it.flaw.is_empty()) {
        note(&build.flaw);
    }
    let name = match named {
        Some(name)
            if yes || agrees(&format!("Use {name}, and download it if it is not here?"))? =>
        {
            name
        }
        Some(_) => bail!("no model was picked"),
        None if plan.models.is_empty() => bail!(plan.problem),
        None => pick(&plan.models, yes)?.name.clone(),
    };
    let model = downloads::fetch_model(daemon, name, true).await?;
    model.notes.iter().for_each(|it| note(it));
    Ok(model)
}

/// The engine comes first, since only it can say which GPUs it drives.
async fn plan_with_engine(daemon: &Daemon, yes: bool) -> Result<PlanSetupResponse> {
    let make_plan = async || {
        let request = PlanSetupRequest {
            caller: daemon.caller(),
        };
        anyhow::Ok(daemon.engine().plan_setup(request).await?.into_inner())
    };
    let plan = make_plan().await?;
    let Some(download) = &plan.download else {
        return match plan.build {
            Some(_) => Ok(plan),
            None => bail!(plan.problem),
        };
    };
    let offer = match &plan.build {
        Some(build) => format!(
            "Download {}, to use in place of {}?",
            describe_engine(download),
            build.program
        ),
        None => format!(
            "Download {}, which runs the model?",
            describe_engine(download)
        ),
    };
    let installed = match yes || agrees(&offer)? {
        true => downloads::fetch_engine(daemon).await,
        false if plan.build.is_some() => return Ok(plan),
        false => bail!("mm needs llama.cpp: put its llama-server on the PATH, then run `mm setup`"),
    };
    match installed {
        Ok(()) => make_plan().await,
        Err(error) if plan.build.is_some() => {
            note(&explain(error));
            Ok(plan)
        }
        Err(error) => bail!(
            "{}. You can also put a llama-server on the PATH, or set engine.mirror",
            explain(error)
        ),
    }
}

fn pick(models: &[ModelOption], yes: bool) -> Result<&ModelOption> {
    let names = models.iter().map(|model| model.name.chars().count());
    let width = names.max().unwrap_or(0);
    say("These models fit:");
    for (number, model) in (1..).zip(models) {
        let (name, size) = (&model.name, size(model.size_bytes));
        let place = if model.installed {
            "already here"
        } else {
            "to download "
        };
        let window = usage::window(model.window);
        let gpu = if model.on_gpu { ", on the GPU" } else { "" };
        let mark = if model.recommended {
            "  (recommended)"
        } else {
            ""
        };
        say(&format!(
            "{number:3}  {name:width$}  {size:>8} {place}  {window} window{gpu}{mark}"
        ));
    }
    let usual = models.iter().position(|it| it.recommended).unwrap_or(0);
    if yes {
        return Ok(&models[usual]);
    }
    loop {
        let answer = ask(&format!("Which one? [Enter for {}, n for none]", usual + 1))?;
        let index = match &*answer {
            "" | "y" | "yes" => Some(usual),
            "n" | "no" | "q" => bail!("no model was picked"),
            number => number
                .parse::<usize>()
                .ok()
                .and_then(|it| it.checked_sub(1)),
        };
        if let Some(model) = index.and_then(|index| models.get(index)) {
            return Ok(model);
        }
    }
}

fn describe_machine(plan: &PlanSetupResponse) -> String {
    let build = plan.build.clone().unwrap_or_default();
    let memory = |bytes| ByteSize(bytes).display().iec();
    let gpus = build.gpus.iter();
    let gpus =
        Vec::from_iter(gpus.map(|gpu| format!("{} with {}", gpu.name, memory(gpu.memory_bytes))));
    format!(
        "Engine:  {}, version {}\nMemory:  {}\nGPU:     {}",
        home::with_tilde(&build.program),
        build.version,
        memory(plan.memory_bytes),
        if gpus.is_empty() {
            "none that it can use".into()
        } else {
            gpus.join(", ")
        },
    )
}

fn describe_engine(download: &EngineDownload) -> String {
    let EngineDownload {
        tag,
        host,
        size_bytes,
    } = download;
    match *size_bytes {
        0 => format!("llama.cpp from {host}"),
        bytes => format!("llama.cpp {tag} ({}) from {host}", size(bytes)),
    }
}

fn outcome(model: &PulledModel) -> String {
    let file = home::with_tilde(&model.settings_file);
    format!("mm now runs {} itself, as {file} says.", model.name)
}

fn agrees(question: &str) -> Result<bool> {
    let answer = ask(&format!("{question} [Y/n]"))?;
    Ok(matches!(&*answer, "" | "y" | "yes"))
}

/// The answer in lower case. The end of the input is a no.
fn ask(question: &str) -> Result<String> {
    if !is_attended() {
        say(question);
        bail!(UsageError(
            "there is no terminal to answer on: run `mm setup --yes`".into()
        ));
    }
    write!(io::stderr(), "{} ", safe::line(question))?;
    let answer = io::stdin().lines().next().transpose()?;
    Ok(answer.map_or("n".into(), |it| it.trim().to_lowercase()))
}

fn say(text: &str) {
    _ = writeln!(io::stderr(), "{}", safe::text(text));
}

fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}
