//! An in-process TCP server that can vanish and come back on the same port.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::Port;

type Handler = Arc<dyn Fn(TcpStream) -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct Listener {
    pub(crate) port: Port,
    handler: Handler,
    accepting: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Listener {
    pub(crate) async fn start<F: Future<Output = ()> + Send + 'static>(
        handler: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler: Handler = Arc::new(move |tcp| Box::pin(handler(tcp)));
        let listener = Self { port: Port::reserve(), handler, accepting: Mutex::default() };
        listener.open().await;
        listener
    }

    /// Accepts connections, if it does not already.
    pub(crate) async fn open(&self) {
        if self.accepting.lock().is_some() {
            return;
        }
        let socket = TcpListener::bind(self.port.addr()).await.expect("the reserved port");
        let handler = self.handler.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((tcp, _)) = socket.accept().await else { continue };
                let _ = tcp.set_nodelay(true);
                connections.spawn(handler(tcp));
                while connections.try_join_next().is_some() {}
            }
        });
        *self.accepting.lock() = Some(AbortOnDropHandle::new(task));
    }

    /// Closes every connection and refuses new ones.
    pub(crate) async fn close(&self) {
        let accepting = self.accepting.lock().take();
        if let Some(task) = accepting {
            task.abort();
            let _ = task.await;
        }
    }
}
