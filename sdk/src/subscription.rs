//! One call to one gateway, given up when its link falls silent.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use tokio::{sync::Notify, time::timeout};
use tonic::{Status, Streaming};
use tower::util::MapResponse;

use crate::{
    Remote,
    v1::{
        SubscribeBlocksRequest, SubscribeBlocksResponse, block_service_client::BlockServiceClient,
        subscribe_blocks_response::Event,
    },
};

pub(crate) struct Subscription {
    messages: Streaming<SubscribeBlocksResponse>,
    /// Told of every frame, so that a large message on a slow link is not taken for silence.
    traffic: Arc<Notify>,
}

impl Subscription {
    /// Subscribes over a new connection, since the last one may be the silent one.
    pub(crate) async fn open(
        remote: &Remote,
        request: SubscribeBlocksRequest,
        max_message_bytes: usize,
        patience: Duration,
    ) -> Result<Self, Status> {
        let traffic = Arc::new(Notify::new());
        let tell = traffic.clone();
        let watched = MapResponse::new(remote.connect(), move |response: http::Response<_>| {
            response.map(|body| BodyExt::inspect_frame(body, move |_| tell.notify_one()))
        });
        let mut client =
            BlockServiceClient::new(watched).max_decoding_message_size(max_message_bytes);
        let response = timeout(patience, client.subscribe_blocks(request)).await;
        let messages = response.map_err(|_| silent(patience))??.into_inner();
        Ok(Self { messages, traffic })
    }

    /// The next event, skipping kinds that this version does not know.
    pub(crate) async fn next(&mut self, patience: Duration) -> Result<Event, Status> {
        loop {
            tokio::select! {
                biased;
                message = self.messages.message() => match message? {
                    Some(SubscribeBlocksResponse { event: Some(event) }) => return Ok(event),
                    Some(_) => {}
                    None => return Err(Status::unavailable("the stream ended")),
                },
                heard = timeout(patience, self.traffic.notified()) => {
                    heard.map_err(|_| silent(patience))?;
                }
            }
        }
    }
}

fn silent(patience: Duration) -> Status {
    Status::unavailable(format!("silent for {patience:?}"))
}
