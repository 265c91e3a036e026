//! Lets requests through to a node one at a time. Anvil can deadlock, or show half a block, when a
//! read of its state overlaps mining or a rollback.

use std::{io, net::SocketAddr, sync::Arc};

use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::Mutex};

use crate::{Rpc, listener::Listener};

pub(super) async fn before(node: SocketAddr) -> Listener {
    let turn = Arc::new(Mutex::new(Rpc::new(format!("http://{node}"))));
    Listener::start(move |mut tcp: TcpStream| {
        let turn = turn.clone();
        async move {
            let mut first = [0];
            // A GET opens a WebSocket, which only carries subscriptions.
            if tcp.peek(&mut first).await.is_ok() && first == *b"G" {
                let Ok(mut inner) = TcpStream::connect(node).await else { return };
                return drop(tokio::io::copy_bidirectional(&mut tcp, &mut inner).await);
            }
            let service = service_fn(|request: Request<Incoming>| async {
                let (body, turn) =
                    (request.collect().await.map_err(io::Error::other)?.to_bytes(), turn.clone());
                // A task of its own keeps the turn until the node has finished, even if the caller leaves.
                let reply =
                    tokio::spawn(async move { turn.lock().await.try_post(body).await }).await??;
                let response = Response::builder().header(header::CONTENT_TYPE, "application/json");
                response.body(Full::new(reply.body)).map_err(io::Error::other)
            });
            let _ = http1::Builder::new().serve_connection(TokioIo::new(tcp), service).await;
        }
    })
    .await
}
