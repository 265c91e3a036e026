//! `FeedService`.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use sapwood_sdk::v1::{
    AttachRequest, AttachResponse, GetBlockRequest, GetBlockResponse, attach_request::Message,
    feed_service_server::FeedService, get_block_request::Block,
};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Checkers,
    lookups::{Wanted, hash},
};
use crate::role::Context;

fn standby() -> Status {
    Status::unavailable("this checker does not lead")
}

#[tonic::async_trait]
impl FeedService for Checkers {
    type AttachStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let mut incoming = request.into_inner();
        let Some(Message::Hello(hello)) = incoming.message().await?.and_then(|m| m.message) else {
            return Err(Status::invalid_argument("the first message must be Hello"));
        };
        let context = self.select(&hello.chain)?;
        let (id, messages) = context.feed.attach(hello.gateway).ok_or_else(standby)?;
        tokio::spawn(listen(context, id, incoming));
        let end = futures::stream::iter([Err(Status::unavailable("the checker ended the feed"))]);
        Ok(Response::new(ReceiverStream::new(messages).map(Ok).chain(end).boxed()))
    }

    async fn get_block(
        &self,
        request: Request<GetBlockRequest>,
    ) -> Result<Response<GetBlockResponse>, Status> {
        let GetBlockRequest { chain, block, with_logs } = request.into_inner();
        let context = self.select(&chain)?;
        context.feed.leading(|_| ()).ok_or_else(standby)?;
        let stored = context.stored_block(match block {
            Some(Block::Hash(bytes)) => Wanted::Hash(hash(&bytes)?),
            Some(Block::Number(number)) => Wanted::Height(number),
            None => return Err(Status::invalid_argument("name a block by hash or by number")),
        })?;
        let (objects, hash) = (&context.mesh.objects, stored.block.hash);
        let (header, logs) = context.ahead.contents(objects, hash, with_logs).await;
        Ok(Response::new(GetBlockResponse {
            block: Some(stored.block.into()),
            is_fork: stored.is_fork,
            header,
            logs,
        }))
    }
}

async fn listen(context: Arc<Context>, id: u64, mut incoming: Streaming<AttachRequest>) {
    let feed = &context.feed;
    let (mut pinged, patience) = (Instant::now(), feed.ack_timeout.max(crate::role::RETRY) * 8);
    loop {
        match timeout(patience, incoming.message()).await {
            Ok(Ok(Some(request))) => match request.message {
                Some(Message::Acknowledge(sequence)) => feed.acknowledge(id, sequence),
                Some(Message::Ping(ping)) => {
                    pinged = Instant::now();
                    feed.ping(id, ping);
                }
                Some(Message::Hello(_)) | None => {}
            },
            Ok(Ok(None)) => break,
            // The gateway may not know that the link is gone, and counts on its last Pong till then.
            Ok(Err(_)) | Err(_) => break sleep_until(pinged + feed.ack_timeout).await,
        }
    }
    feed.detach(id);
}
