//! Any body is refused as the client's fault, or becomes a request for the model that mmd chose.

use mmd::parsers::{Embed, Face, Fields, PROVIDERS, Plan};
use serde_json::{Map, Value};

const MODEL: &str = "chosen";

pub fn check(input: &[u8]) {
    let fields = || Fields::parse(input).ok();
    let provider = &PROVIDERS[input.len() % PROVIDERS.len()];
    for face in [Face::Chat, Face::Generate] {
        let Some(mut fields) = fields() else { return };
        match fields
            .model()
            .and_then(|_| Plan::new(face, fields, provider))
        {
            Err(error) => assert_eq!(error.status, 400),
            Ok(Plan::Load { .. }) => {}
            Ok(Plan::Run(mut job)) => {
                job.address(MODEL, &Map::new());
                assert_eq!(job.body["model"], MODEL);
                assert_eq!(job.body["stream"], job.stream);
                let messages = job.body.get("messages").and_then(Value::as_array);
                assert!(
                    messages
                        .into_iter()
                        .flatten()
                        .all(|it| it["role"].is_string())
                );
            }
        }
    }
    for parse in [Embed::many, Embed::one] {
        match fields().map(parse) {
            Some(Err(error)) => assert_eq!(error.status, 400),
            Some(Ok(embed)) => assert!(embed.request(MODEL).is_none_or(|it| it["model"] == MODEL)),
            None => {}
        }
    }
}
