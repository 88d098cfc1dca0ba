//! The answers that a session keeps, to repeat them if its client asks again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::effect::{Applied, Outcome};
use crate::incident::Holder;
use crate::map::Map;
use crate::reasons::{Reason, Refused};

/// What each answer, and each step of one, weighs beside its texts.
const PART: usize = 128;

/// An outcome that cannot be worked out again from the state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Answer {
    Refused(Refused),
    Busy(Box<Holder>),
    Committed(Vec<Applied>),
}

impl Answer {
    /// What is to be kept of an outcome, if anything.
    #[inline(always)]
    pub fn of(outcome: &Result<Outcome, Refused>) -> Option<Self> {
        match outcome {
            Ok(Outcome::Done | Outcome::Acquisition(..)) => None,
            Ok(Outcome::Busy(holder)) => Some(Self::Busy(holder.clone())),
            Ok(Outcome::Committed(steps)) => Some(Self::Committed(steps.clone())),
            Ok(Outcome::Refused(refusal)) => {
                let reason = Reason::Given(refusal.clone());
                Some(Self::Refused(Refused { reason, step: refusal.step() }))
            }
            Err(refused) => Some(Self::Refused(refused.clone())),
        }
    }

    /// Roughly what it takes in memory. A limit rests on it, so it is a rule of the log.
    pub fn weight(&self) -> usize {
        PART + match self {
            Self::Refused(refused) => refused.reason.weight(),
            Self::Busy(holder) => holder.weight(),
            Self::Committed(steps) => weight_of_steps(steps),
        }
    }
}

fn weight_of_steps(steps: &[Applied]) -> usize {
    steps.iter().map(|step| PART + step.path.as_str().len()).sum()
}

impl Outcome {
    /// Roughly what it takes in memory.
    pub fn weight(&self) -> usize {
        PART + match self {
            Self::Done | Self::Acquisition(_, None) => 0,
            Self::Refused(refusal) => refusal.message().len(),
            Self::Acquisition(_, Some(holder)) | Self::Busy(holder) => holder.weight(),
            Self::Committed(steps) => weight_of_steps(steps),
        }
    }
}

/// Those of one session, by the number of the request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answers {
    kept: Map<u64, Arc<Answer>>,
    bytes: u64,
}

impl Answers {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Answer)> {
        self.kept.iter().map(|(number, answer)| (*number, &**answer))
    }

    pub fn repeat(&self, number: u64) -> Option<Outcome> {
        Some(match Answer::clone(self.kept.get(&number)?) {
            Answer::Refused(refused) => Outcome::Refused(refused.into()),
            Answer::Busy(holder) => Outcome::Busy(holder),
            Answer::Committed(steps) => Outcome::Committed(steps),
        })
    }

    pub fn keep(&mut self, number: u64, answer: Answer) {
        let weight = answer.weight() as u64;
        if self.kept.add(&number, answer.into()) {
            self.bytes += weight;
        }
    }

    pub fn forget_up_to(&mut self, acknowledged: u64) {
        while let Some(&(number, ref answer)) = self.kept.first()
            && number <= acknowledged
        {
            self.bytes -= answer.weight() as u64;
            self.kept.remove(&number);
        }
    }
}
