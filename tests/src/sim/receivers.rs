//! Slack, Teams and whatever else is notified.

use async_trait::async_trait;
use stackturn_core::{
    config::receiver::Receiver,
    notice::{Message, Undelivered},
    run::Repo,
};
use stackturn_engine::context::sources::Notifier;

use super::world::Outside;

impl Outside {
    pub async fn receive(&self, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        let taken = self.call(|state| {
            let is_dead = state.dead_receivers.contains(&receiver.to);
            let result = if is_dead { Err(message.clone()) } else { Ok(message.clone()) };
            state.received.entry(receiver.to.clone()).or_default().push(result);
            !is_dead
        });
        match taken.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Undelivered { status: Some(503), ..Undelivered::because("the receiver answered 503") }),
            Err(_) => Err(Undelivered::because("the receiver cannot be reached")),
        }
    }

    /// The bodies that the receiver has taken.
    pub fn received(&self, to: &str) -> Vec<serde_json::Value> {
        let tries = self.state().received.get(to).cloned().unwrap_or_default();
        tries.into_iter().flatten().map(|message| serde_json::from_str(&message.body).unwrap()).collect()
    }
}

#[async_trait]
impl Notifier for Outside {
    async fn deliver(&self, _: &Repo, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        self.receive(receiver, message).await
    }
}
