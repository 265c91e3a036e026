//! The scripted node's HTTP server, and the controls that a test has over it.

use std::{collections::HashMap, io, net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sapwood_chain::BlockRef;
use serde_json::{Value, json};

use super::{
    answer::Outcome,
    chain::{Position, View},
    methods,
};
use crate::{Answer, Call, Rpc, ScriptedChain, listener::Listener};

type Override = Arc<dyn Fn(&Call) -> Answer + Send + Sync>;

#[derive(Default)]
struct Script {
    overrides: HashMap<String, Override>,
    delay: Duration,
    calls: Vec<Call>,
}

struct Server {
    chain: ScriptedChain,
    view: usize,
    script: Mutex<Script>,
}

/// A JSON-RPC server over HTTP that follows a [`ScriptedChain`], to which it dereferences.
///
/// State queries reveal their block. `eth_call`, `eth_getCode`, `eth_getStorageAt` and
/// `eth_getBalance` answer with its hash, and proofs, access lists and call traces with
/// `{"blockHash": …}`: see [`ScriptedChain::source_of`]. `eth_getTransactionCount` and
/// `eth_estimateGas` answer with its number. A call with an `echo` member gets it back beside `blockHash`.
/// Any bytes pass as a raw transaction.
pub struct ScriptedNode {
    server: Arc<Server>,
    listener: Listener,
}

impl ScriptedNode {
    /// Starts the first node of a new chain whose head is at `height`.
    pub async fn start(height: u64) -> Self {
        ScriptedChain::new(ScriptedChain::ID, height).node().await
    }

    pub(super) async fn serve(chain: ScriptedChain, view: usize) -> Self {
        let server = Arc::new(Server { chain, view, script: Mutex::default() });
        let serving = server.clone();
        let listener = Listener::start(move |tcp| {
            let server = serving.clone();
            async move {
                let service = service_fn(|request| server.respond(request));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(tcp), service).await;
            }
        });
        Self { server, listener: listener.await }
    }

    /// Its address.
    pub fn addr(&self) -> SocketAddr {
        self.listener.port.addr()
    }

    /// Its URL. It answers on any path.
    pub fn url(&self) -> String {
        self.listener.port.url()
    }

    /// A client of it.
    pub fn rpc(&self) -> Rpc {
        Rpc::new(self.url())
    }

    /// A handle on its chain that can outlive this borrow.
    pub fn chain(&self) -> ScriptedChain {
        self.server.chain.clone()
    }

    fn change_view(&self, change: impl FnOnce(&mut View)) {
        let mut tree = self.tree.lock();
        change(&mut tree.views[self.server.view]);
        tree.update_views();
    }

    /// A node that is moved back has never seen the blocks above its new head.
    fn move_to(&self, position: Position) {
        self.change_view(|view| view.position = position);
        let tree = &mut *self.tree.lock();
        let View { seen, branch, .. } = &mut tree.views[self.server.view];
        seen.retain(|hash| tree.blocks[hash].at.number < branch.len() as u64);
    }

    /// Follows the chain this many blocks behind its head. Zero catches up.
    pub fn lag(&self, blocks: u64) {
        self.move_to(Position::Behind(blocks));
    }

    /// Stays at this block, on any branch, until [`Self::lag`] is called.
    pub fn stay_at(&self, block: BlockRef) {
        self.move_to(Position::At(block.hash));
    }

    /// Keeps state for only this many blocks, its head included.
    pub fn keep_state(&self, blocks: u64) {
        self.change_view(|view| view.state_window = blocks);
    }

    /// Forgets the blocks and logs below this height.
    pub fn prune_below(&self, number: u64) {
        self.change_view(|view| view.first_block = number);
    }

    /// Forgets dropped blocks, as anvil does. Until then it serves them by hash, as geth does.
    pub fn forget_orphans(&self) {
        self.change_view(|view| view.keeps_orphans = false);
    }

    /// Holds every answer back for this long.
    pub fn slow(&self, delay: Duration) {
        self.server.script.lock().delay = delay;
    }

    /// Decides how `method` is answered from now on; `"*"` covers each method with no rule of its
    /// own. The rule may change the chain, and [`Answer::normal`] then sees the change.
    pub fn on(&self, method: &str, rule: impl Fn(&Call) -> Answer + Send + Sync + 'static) {
        self.server.script.lock().overrides.insert(method.to_owned(), Arc::new(rule));
    }

    /// Removes every rule given to [`Self::on`].
    pub fn behave(&self) {
        self.server.script.lock().overrides.clear();
    }

    /// The calls received so far, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.server.script.lock().calls.clone()
    }

    /// The calls of one method received so far.
    pub fn calls_to(&self, method: &str) -> Vec<Call> {
        let script = self.server.script.lock();
        script.calls.iter().filter(|call| call.method == method).cloned().collect()
    }

    /// Forgets the calls received so far.
    pub fn clear_calls(&self) {
        self.server.script.lock().calls.clear();
    }

    /// Dies: closes every connection and refuses new ones.
    pub async fn stop(&self) {
        self.listener.close().await;
    }

    /// Comes back on the same port.
    pub async fn restart(&self) {
        self.listener.open().await;
    }
}

impl Deref for ScriptedNode {
    type Target = ScriptedChain;

    fn deref(&self) -> &ScriptedChain {
        &self.server.chain
    }
}

/// An end to a request other than JSON-RPC replies: another response, or none.
type Interruption = Option<Box<Response<Bytes>>>;

impl Server {
    async fn respond(&self, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let reply = match serde_json::from_slice(&body) {
            Ok(Value::Array(calls)) => {
                let replies = calls.into_iter().map(|call| self.reply(&head, call));
                futures::future::try_join_all(replies).await.map(Value::Array)
            }
            Ok(call) => self.reply(&head, call).await,
            // This is also how a request for a WebSocket is turned down.
            Err(_) => {
                let mut refusal = Response::default();
                *refusal.status_mut() = StatusCode::BAD_REQUEST;
                return Ok(refusal);
            }
        };
        match reply {
            Ok(json) => Response::builder()
                .header(header::CONTENT_TYPE, "application/json")
                .body(serde_json::to_vec(&json)?.into())
                .map_err(io::Error::other),
            Err(Some(response)) => Ok(response.map(Full::new)),
            Err(None) => Err(io::Error::other("the script hangs up")),
        }
    }

    async fn reply(&self, head: &Parts, mut request: Value) -> Result<Value, Interruption> {
        let call = Call {
            method: request["method"].as_str().unwrap_or_default().to_owned(),
            params: request["params"].take(),
            id: request["id"].take(),
            target: head.uri.to_string(),
            headers: head.headers.clone(),
        };
        let (rule, delay) = {
            let mut script = self.script.lock();
            script.calls.push(call.clone());
            let rule = script.overrides.get(&call.method).or(script.overrides.get("*"));
            (rule.cloned(), script.delay)
        };
        let mut answer = rule.map_or_else(Answer::normal, |rule| rule(&call));
        if !delay.is_zero() {
            answer = answer.after(delay);
        }
        let run =
            || methods::answer(&mut self.chain.tree.lock(), self.view, &call.method, &call.params);
        let outcome = match answer.outcome {
            Outcome::Normal => Ok(run()),
            Outcome::Reply(reply) => Ok(reply),
            Outcome::Http(response) => Err(Some(Box::new(response))),
            Outcome::HangUp => {
                let _ = run();
                Err(None)
            }
        };
        futures::future::join_all(answer.holds).await;
        let (key, value) = outcome?.map_or_else(|error| ("error", error), |ok| ("result", ok));
        let mut reply = json!({ "jsonrpc": "2.0", "id": call.id });
        reply[key] = value;
        Ok(reply)
    }
}
