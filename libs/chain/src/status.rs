//! How roles add what they know to a chain's status.

use sapwood_sdk::v1::{ChainStatus, Health};

/// Builds a [`ChainStatus`] from several roles' findings; the worst health wins.
pub trait Report {
    /// Lowers the health to `health`, unless it is worse already.
    fn worsen(&mut self, health: Health);

    /// The same, and lists the reason once.
    fn problem(&mut self, health: Health, reason: impl Into<String>);
}

impl Report for ChainStatus {
    fn worsen(&mut self, health: Health) {
        self.set_health(self.health().max(health));
    }

    fn problem(&mut self, health: Health, reason: impl Into<String>) {
        self.worsen(health);
        let reason = reason.into();
        if !self.problems.contains(&reason) {
            self.problems.push(reason);
        }
    }
}
