//! `mm doctor` and `mm trust`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use mm_proto::v1::{DeriveModelRequest, DiagnoseRequest, DiagnoseResponse, Severity, TrustRequest};
use serde_json::{Value, json};

use super::context::Context;
use crate::{
    exit::Exit,
    json,
    output::{self, note},
    render::{
        BAD, BOLD, GOOD, Line, Output, QUIET, Span, WARNING,
        layout::{Break, Margin},
        safe, usage,
    },
};

impl Context {
    /// Fails if any finding is an error.
    pub async fn doctor(&self, fix: bool) -> Result<Exit> {
        let caller = self.daemon.caller();
        let request = DiagnoseRequest { caller };
        let mut stream = self.daemon.rpc().diagnose(request).await?.into_inner();
        let mut findings = Vec::new();
        let mut stdout = Output::stdout();
        while let Some(finding) = self.daemon.next(&mut stream).await? {
            if !self.json {
                stdout.lines(lines(&finding, stdout.columns()))?;
            }
            findings.push(finding);
        }
        if self.json {
            output::json(&findings.iter().map(document).collect())?;
        }
        let suggested = findings.iter().map(|it| it.suggested_window).max();
        if let Some(window @ 1..) = suggested
            && (fix || self.wants_model(window)?)
        {
            let caller = self.daemon.caller();
            let request = DeriveModelRequest { caller, window };
            let reply = self.daemon.rpc().derive_model(request).await?;
            let model = reply.into_inner().model;
            note(&format!(
                "created {model}; use it with `--model {model}`, or `model: {model}` in your configuration"
            ));
        }
        let failed = findings.iter().any(|it| it.severity() == Severity::Error);
        Ok(Exit::failed_if(failed))
    }

    fn wants_model(&self, window: u32) -> Result<bool> {
        let offer = format!(
            "a copy of the model with a window of {}",
            usage::window(window)
        );
        if self.json || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            note(&format!("`mm doctor --fix` creates {offer}"));
            return Ok(false);
        }
        write!(
            io::stderr(),
            "Create {offer}? It shares the original's weights on disk. [y/N] "
        )?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
    }

    pub async fn trust(&self) -> Result<()> {
        let caller = self.daemon.caller();
        let request = TrustRequest { caller };
        let reply = self.daemon.rpc().trust(request).await?.into_inner();
        let mut text = match &reply.paths[..] {
            [first, second] => format!("Trusted {first} and {second}, each until it changes."),
            _ => format!("Trusted {} until it changes.", reply.path),
        };
        if !reply.keys.is_empty() {
            text += &format!(" Now in effect: {}.", reply.keys.join(", "));
        }
        self.report(
            &json!({"path": reply.path, "paths": reply.paths, "keys": reply.keys}),
            &text,
        )
    }
}

fn lines(finding: &DiagnoseResponse, columns: usize) -> Vec<Line> {
    let mut margin = match finding.severity() {
        Severity::Error => Margin::hanging("✗ ", BAD),
        Severity::Warning => Margin::hanging("! ", WARNING),
        Severity::Info | Severity::Unspecified => Margin::hanging("✓ ", GOOD),
    };
    let (topic, source) = (safe::line(&finding.topic), safe::line(&finding.source));
    margin.hang(Span::styled(format!("{topic:11} "), BOLD));
    let mut spans = vec![Span::raw(safe::line(&finding.text))];
    if !source.is_empty() {
        spans.push(Span::styled(format!(" ({source})"), QUIET));
    }
    margin.wrap(spans, columns, Break::Words)
}

fn document(finding: &DiagnoseResponse) -> Value {
    json!({
        "topic": finding.topic,
        "severity": json::word(finding.severity().as_str_name()),
        "text": finding.text,
        "source": finding.source,
        "suggested_window": (finding.suggested_window > 0).then_some(finding.suggested_window),
    })
}
