//! States as people and JSON spell them: `JOB_STATE_QUEUED` is `queued`.

use crate::v1::{AttemptState, JobState, NodeState};

pub trait Word: TryFrom<i32> + Default {
    fn constant(&self) -> &'static str;

    fn word(&self) -> String {
        self.constant().split_once("_STATE_").unwrap_or_default().1.to_lowercase()
    }

    /// Every state but `unspecified`.
    fn all() -> impl Iterator<Item = Self> {
        (1..).map_while(|number| Self::try_from(number).ok())
    }
}

macro_rules! words {
    ($($state:ty),*) => {$(
        impl Word for $state {
            fn constant(&self) -> &'static str {
                self.as_str_name()
            }
        }
    )*};
}
words!(JobState, AttemptState, NodeState);

pub fn serialize<W: Word, S: serde::Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&W::try_from(*number).unwrap_or_default().word())
}
