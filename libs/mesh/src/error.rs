//! What can go wrong at a seam.

/// A result at a seam.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure at a seam. Its text never holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server did not answer in time, or failed. The outcome of a write is unknown.
    #[error("{service} is unavailable: {reason}")]
    Unavailable {
        /// `etcd`, `Kafka`, `S3`, or the embedded counterpart.
        service: &'static str,
        /// The cause.
        reason: String,
    },
    /// A newer writer has taken the log. This one can append nothing more.
    #[error("another writer has taken over {log}")]
    Fenced {
        /// The log's name.
        log: String,
    },
    /// Retention has removed the records asked for, or the log was made anew and ends below them.
    #[error("{log} no longer holds offset {offset}; it begins at {oldest}")]
    Expired {
        /// The log's name.
        log: String,
        /// The offset asked for.
        offset: u64,
        /// The lowest offset held.
        oldest: u64,
    },
    /// Stored bytes are not what their place says they are.
    #[error("cannot decode {what}: {reason}")]
    Decode {
        /// The kind of record.
        what: &'static str,
        /// The cause.
        reason: String,
    },
    /// A setting, or something that exists already, is unusable; retrying will not help.
    #[error("{0}")]
    Refused(String),
}

/// Runs `work` where it may block.
pub async fn blocking<T: Send + 'static, E: From<Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => {
            Err(Error::Unavailable { service: "this process", reason: "it is stopping".into() }
                .into())
        }
    }
}

/// Refuses a file or folder by name.
pub(crate) fn unusable(path: &std::path::Path, reason: impl std::fmt::Display) -> Error {
    Error::Refused(format!("cannot use {}: {reason}", path.display()))
}

/// `text`, then each cause that adds to it.
pub(crate) fn with_causes(text: &str, cause: Option<&(dyn std::error::Error + 'static)>) -> String {
    let causes = std::iter::successors(cause, |cause| cause.source()).map(ToString::to_string);
    causes.fold(text.to_owned(), |text, cause| match text.contains(&cause) {
        true => text,
        false => format!("{text}: {cause}"),
    })
}
