//! A refusal is an answer, not a fault: the request was understood and nothing changed.

use serde::{Deserialize, Serialize};

use crate::{Code, wire};

/// Why a request was refused. Nothing changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: i32,
    message: String,
    step: Option<u32>,
}

impl Refusal {
    /// A refusal whose message names the cause and, where there is one, the remedy.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), step: None }
    }

    /// Blames one step of a transaction.
    #[must_use]
    pub fn at_step(self, step: usize) -> Self {
        Self { step: step.try_into().ok(), ..self }
    }

    /// The reason, for programs.
    pub fn code(&self) -> Code {
        self.code.try_into().unwrap_or_default()
    }

    /// The reason, for people.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the same request may work later, with nobody changing it or a setting.
    pub fn is_retryable(&self) -> bool {
        matches!(self.code(), Code::SessionEnded | Code::Recovering | Code::MembersDown)
    }

    /// The step of a transaction that failed, counted from 0.
    pub fn step(&self) -> Option<usize> {
        self.step.map(|step| step as usize)
    }
}

impl Code {
    /// Its name in JSON and in other languages, such as `no_node`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("CODE_").to_lowercase()
    }
}

impl From<wire::Refusal> for Refusal {
    fn from(wire::Refusal { code, message, step }: wire::Refusal) -> Self {
        Self { code, message, step }
    }
}

impl From<Refusal> for wire::Refusal {
    fn from(Refusal { code, message, step }: Refusal) -> Self {
        Self { code, message, step }
    }
}
