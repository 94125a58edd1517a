//! Decides which calls need a person's approval.

use std::path::Path;

use url::Url;

use super::{
    rule::{Access, Matching, Rule},
    syntax,
};
use crate::{
    config::secrets::has_secret_name,
    core::choice::Mode,
    project,
    tools::{CallContext, Scope, Target, sandbox::guarded},
};

#[derive(Clone)]
pub struct Approval {
    pub reason: String,
    /// What "always" and "for this session" would add. Empty if those are not on offer.
    pub rules: Vec<Rule>,
}

pub fn for_file(access: Access, target: &Target, context: &CallContext) -> Option<Approval> {
    let (path, project) = (&*target.path, &*context.project);
    let is_own = path.starts_with(&context.session.temporary)
        || access == Access::Read && path.starts_with(&context.session.saved_output);
    if context.scope.mode == Mode::Full || is_own {
        return None;
    }
    if access == Access::Write && guarded::covers(path, context) {
        return ask_each_time("this file decides what runs outside the sandbox");
    }
    if target.is_credential {
        return ask_each_time("this path may hold credentials or mm's own data");
    }
    let allows = |rule: &Rule| rule.allows_file(access, path, project, &context.scope.environment);
    let reason = reason_to_ask(access, path, context);
    let reason = reason.filter(|_| !context.scope.allow.iter().any(allows));
    let mut files = unnamed_secrets(access, target, context);
    if files.is_empty() {
        let outside = Some(path).filter(|path| !path.starts_with(project));
        return reason.map(|reason| Approval {
            reason: reason.into(),
            rules: Vec::from_iter(Rule::for_file(access, outside, project)),
        });
    }
    if reason.is_some() && !files.contains(&path) {
        files.push(path);
    }
    let naming = |file| Rule::for_file(access, Some(file), project);
    Some(Approval {
        reason: "this path may hold secrets".into(),
        rules: files.into_iter().filter_map(naming).collect(),
    })
}

fn reason_to_ask(access: Access, path: &Path, context: &CallContext) -> Option<&'static str> {
    let is_inside = path.starts_with(&context.project);
    Some(match access {
        Access::Read if is_inside || is_in_skill(path, context) => return None,
        Access::Read => "it reads outside the project",
        Access::Write if !is_inside => "it writes outside the project",
        Access::Write if context.scope.mode != Mode::Auto => "it changes a file",
        Access::Write if context.private().holds_home => "the project holds your home directory",
        Access::Write => return None,
    })
}

/// The target's private names for which no rule was written.
fn unnamed_secrets<'a>(access: Access, target: &'a Target, context: &CallContext) -> Vec<&'a Path> {
    let (project, environment) = (&context.project, &context.scope.environment);
    let is_free = |name: &&Path| {
        let names_it = |rule: &Rule| {
            rule.allows_file(access, name, project, environment)
                && rule.spelt_out(project, environment).is_some_and(|spelt| {
                    // A rule for a dot-directory does not reach a `.env` in it.
                    context.private().covers(&spelt)
                        && has_secret_name(&spelt) >= has_secret_name(name)
                })
        };
        let is_skill =
            access == Access::Read && !has_secret_name(name) && is_in_skill(name, context);
        is_skill || context.scope.allow.iter().any(names_it)
    };
    let names = target.private_names.iter().map(|name| &**name);
    names.filter(|name| !is_free(name)).collect()
}

/// For a command that will run outside the sandbox.
pub fn for_command(command: &str, reason: String, scope: &Scope) -> Option<Approval> {
    if scope.mode == Mode::Full || scope.allow.iter().any(|rule| rule.allows_command(&[])) {
        return None;
    }
    let Some(commands) = syntax::simple_commands(command) else {
        return ask_each_time(&reason);
    };
    let mut rules = Vec::new();
    for words in commands {
        if !(scope.allow.iter().chain(&rules)).any(|rule| rule.allows_command(&words)) {
            match Rule::for_command(&words) {
                Some(rule) => rules.push(rule),
                None => return ask_each_time(&reason),
            }
        }
    }
    (!rules.is_empty()).then_some(Approval { reason, rules })
}

/// For a tool whose rules go by its name alone.
pub fn for_tool(tool: &str, reason: &str, scope: &Scope) -> Option<Approval> {
    let is_allowed = scope.mode == Mode::Full || scope.allow.iter().any(|r| r.allows_tool(tool));
    (!is_allowed).then(|| Approval {
        reason: reason.into(),
        rules: Vec::from_iter(Rule::parse(tool, |_| Some(Matching::Name)).ok()),
    })
}

pub fn for_page(url: &Url, reason: &str, scope: &Scope) -> Option<Approval> {
    let is_allowed = scope.mode == Mode::Full || scope.allow.iter().any(|r| r.allows_page(url));
    (!is_allowed).then(|| Approval {
        reason: reason.into(),
        rules: Vec::from_iter(Rule::for_page(url)),
    })
}

pub fn ask_each_time(reason: &str) -> Option<Approval> {
    Some(Approval {
        reason: reason.into(),
        rules: Vec::new(),
    })
}

fn is_in_skill(path: &Path, context: &CallContext) -> bool {
    let user = project::User::new(&context.scope.user_directory, &context.scope.environment);
    let skills = project::skill_directories(&context.project, &user);
    skills.iter().any(|skill| path.starts_with(skill))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::parse_rule;

    /// `offered` is `None` if the command may run, and else what "always" would add.
    #[track_caller]
    fn check(rules: &[&str], command: &str, offered: Option<&[&str]>) {
        let scope = Scope {
            mode: Mode::Ask,
            allow: rules.iter().map(|rule| parse_rule(rule).unwrap()).collect(),
            ..Scope::default()
        };
        let texts = |approval: Approval| approval.rules.iter().map(Rule::to_string).collect();
        let found: Option<Vec<_>> = for_command(command, String::new(), &scope).map(texts);
        let offered = offered.map(|rules| rules.iter().map(|&rule| rule.into()).collect());
        assert_eq!(found, offered, "{command}");
    }

    #[test]
    fn a_rule_matches_words() {
        let rules = &["bash(cargo test *)", "Bash( tail -n 5 )"];
        for command in [
            "cargo test",
            "  cargo  \"test\" 'a; b' src/*.rs --features=x\n",
            "cargo test 2>&1 | tail -n '5'",
            "cargo test a && cargo test b > /dev/null\ncargo test \"a\\|b\" 'é$(c)'",
        ] {
            check(rules, command, None);
        }
        check(rules, "cargo testing", Some(&["bash(cargo testing)"]));
        check(rules, "tail -n 5 x", Some(&["bash(tail -n 5 x)"]));
        check(&["bash"], "echo $(date) > x", None);
    }

    #[test]
    fn nothing_rides_along() {
        let rules = &["bash(ls *)"];
        for joint in [";", " && ", "||", " | ", "\n"] {
            check(
                rules,
                &format!("ls{joint}touch x"),
                Some(&["bash(touch x)"]),
            );
        }
        for command in [
            "ls $(touch x)",
            "ls `touch x`",
            "ls \"$(touch x)\"",
            "ls ${a:=b}",
            "ls $'a'",
            "ls <(touch x)",
            "ls > x",
            "ls >> x",
            "ls >&x",
            "> x ls",
            "ls >/dev/null/../../x",
            "ls >/dev/null\\\nx",
            "ls >/dev/null x",
            "ls <<END\n$(touch x)\nEND",
            "ls & touch x",
            "ls \\\n; touch x",
            "ls\n\\touch x",
            "ls\r touch x",
            "ls 'a",
            "PATH=. ls",
            "(ls)",
            "ls() { touch x; }; ls",
            "if ls; then touch x; fi",
        ] {
            check(rules, command, Some(&[]));
        }
    }

    #[test]
    fn always_is_no_wider_than_it_looks() {
        let both = &["bash(git diff *)", "bash(wc -l)"];
        check(&[], "git diff a | wc -l; git diff b", Some(both));
        check(&[], "rm -r build", Some(&["bash(rm -r build)"]));
        check(&[], "rm *", Some(&[]));
        check(&["bash(rm *.o)"], "rm *.o", None);
        check(&["bash(rm '*')"], "rm *", Some(&[]));
    }

    #[test]
    fn a_faulty_rule_says_what_to_write() {
        for (rule, advice) in [
            ("cargo test", "bash(COMMAND *)"),
            ("bash(a; b)", "one command"),
            ("bash()", "one command"),
            ("edit()", "a path or a glob"),
            ("read([a)", "unclosed"),
            ("read(https://docs.rs/tokio)", "one host"),
        ] {
            let error = parse_rule(rule).unwrap_err();
            assert!(error.contains(advice), "{error}");
        }
    }
}
