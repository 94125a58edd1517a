//! A failure as a client of the gateway sees it.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::models::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, PartialEq)]
pub struct Error {
    pub status: u16,
    pub message: String,
}

impl Error {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, message }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, message)
    }

    pub fn to_json(&self) -> Value {
        json!({"error": self.message})
    }

    /// Under `/v1`, clients expect OpenAI's form. The outer `type` makes it Anthropic's too.
    pub fn into_openai_response(self) -> Response {
        let kind = match self.status {
            400 => "invalid_request_error",
            401 => "authentication_error",
            404 => "not_found_error",
            _ => "api_error",
        };
        let error = json!({"message": self.message, "type": kind, "param": null, "code": null});
        let body = json!({"type": "error", "error": error});
        (self.status_code(), Json(body)).into_response()
    }

    fn status_code(&self) -> StatusCode {
        let status = StatusCode::from_u16(self.status).ok();
        let status = status.filter(|it| it.is_client_error() || it.is_server_error());
        status.unwrap_or(StatusCode::BAD_GATEWAY)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let message = match &failure {
            Failure::Unreachable(why) => format!("cannot reach the model server: {why}"),
            _ => failure.to_string(),
        };
        Self::new(failure.status(), message)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status_code(), Json(self.to_json())).into_response()
    }
}
