//! Turns a failure into one line that names the fix.

use super::{
    failure::Failure,
    http::{Endpoint, Key},
};

impl Endpoint {
    /// A failure with no known fix comes back as it is.
    pub fn explain(&self, model: &str, failure: &Failure) -> String {
        let (row, url) = (self.provider, self.name());
        let said = failure.to_string();
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let quoted = said.trim_end_matches('.');
        if let Some((_, fix)) = row.error_advice.iter().find(|(it, _)| said.contains(it)) {
            return format!("{quoted}: {fix}");
        }
        let missing = row.missing_advice.replace("{model}", model);
        let about_model = said.to_lowercase().contains("model");
        match failure {
            Failure::Unreachable(_) => format!("cannot reach {url} ({said}): {}", row.start_advice),
            Failure::Loading(_) => format!("{url} is not ready ({said}): try again in a moment"),
            Failure::Overflow { .. } | Failure::PoolFull(_) => {
                format!("{quoted}: {}", row.window_advice)
            }
            Failure::NoTools(_) => format!("{quoted}: choose another model, or use --no-tools"),
            Failure::Silent(_) => format!("{said}: if it is only slow, raise `watchdog`"),
            Failure::Broken(_) => said,
            Failure::Refused { status, .. } => match status {
                300..400 => format!("{url} redirects ({said}): set base_url to where it leads"),
                401 | 403 => self.explain_key(&said),
                404 if about_model => format!("{quoted}: {missing}"),
                400 if about_model && said.contains("not found") => format!("{quoted}: {missing}"),
                404 => format!(
                    "{url} answered 404 ({said}): check base_url; if {model} is missing, {missing}"
                ),
                429 => format!("{url} has too many requests ({said}): wait, or lower `parallel`"),
                500.. => format!("{url} failed with {status} ({said}): see the server's log"),
                _ => said,
            },
        }
    }

    fn explain_key(&self, said: &str) -> String {
        let url = self.name();
        match &self.key {
            Some(Key {
                variable,
                value: Some(_),
            }) => {
                format!("{url} refused the key in {variable} ({said}): correct that variable")
            }
            Some(Key { variable, .. }) => {
                format!("{url} wants a key ({said}), but {variable} is not set: export it")
            }
            None => format!(
                "{url} refused the request ({said}): if it wants a key, name the key's variable in api_key_env"
            ),
        }
    }
}
