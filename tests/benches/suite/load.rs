//! A load generator that checks every reply.

use std::{
    cell::{Cell, RefCell},
    io::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use http::Uri;
use memchr::memmem;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Semaphore,
};

/// No two requests of a run have the same serial, so none finds another's answer in a cache.
pub(crate) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) connections: usize,
    /// A request's body from its serial, and what the reply must contain.
    pub(crate) make: Box<dyn Fn(u64) -> (String, String)>,
}

struct Connection {
    socket: BufReader<TcpStream>,
    head: String,
    buffer: Vec<u8>,
}

impl Connection {
    async fn open(url: &str) -> Self {
        let uri: Uri = url.parse().expect("a URL");
        let (host, path) = (uri.authority().expect("a host").as_str(), uri.path());
        let socket = TcpStream::connect(host).await.expect("a connection");
        socket.set_nodelay(true).expect("TCP_NODELAY");
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-type: application/json\r\ncontent-length: "
        );
        Self { socket: BufReader::new(socket), head, buffer: Vec::new() }
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.socket.read_line(&mut line).await.expect("a reply") > 0, "it hung up");
        line.truncate(line.trim_end().len());
        line.make_ascii_lowercase();
        line
    }

    async fn append(&mut self, length: usize) {
        let start = self.buffer.len();
        self.buffer.resize(start + length, 0);
        self.socket.read_exact(&mut self.buffer[start..]).await.expect("a body");
    }

    /// Says whether its time counts: that of a call that is slow on purpose does not.
    async fn call(&mut self, workload: &Workload) -> bool {
        let (body, expected) = (workload.make)(serial());
        self.buffer.clear();
        write!(self.buffer, "{}{}\r\n\r\n{body}", self.head, body.len()).expect("memory");
        self.socket.write_all(&self.buffer).await.expect("a request");
        self.buffer.clear();
        let mut length = None;
        loop {
            let line = self.line().await;
            match line.strip_prefix("content-length: ") {
                Some(digits) => length = digits.parse().ok(),
                None if line.is_empty() => break,
                None => {}
            }
        }
        match length {
            Some(length) => self.append(length).await,
            None => loop {
                let length = usize::from_str_radix(&self.line().await, 16).expect("a chunk");
                self.append(length).await;
                self.line().await;
                if length == 0 {
                    break;
                }
            },
        }
        let holds = |text: &str| memmem::find(&self.buffer, text.as_bytes()).is_some();
        let right = holds(&expected) && !holds(r#""error":{"#);
        assert!(right, "{body:.300} gave {:.300}", String::from_utf8_lossy(&self.buffer));
        expected != crate::echo::SLOW
    }
}

/// Connections to one server, which all run one workload.
pub(crate) struct Load<'a> {
    workload: &'a Workload,
    connections: Vec<Connection>,
}

impl<'a> Load<'a> {
    pub(crate) async fn open(url: &str, workload: &'a Workload) -> Self {
        let connections = (0..workload.connections).map(|_| Connection::open(url));
        Self { workload, connections: futures::future::join_all(connections).await }
    }

    /// Each connection sends its next request when its last is answered. Gives the count.
    pub(crate) async fn closed(&mut self, time: Duration) -> u64 {
        let (end, count, workload) = (Instant::now() + time, &Cell::new(0), self.workload);
        let run = async |connection: &mut Connection| {
            while Instant::now() < end {
                connection.call(workload).await;
                count.set(count.get() + 1);
            }
        };
        let mut running: FuturesUnordered<_> = self.connections.iter_mut().map(&run).collect();
        while running.next().await.is_some() {}
        count.get()
    }

    /// Requests fall due at this rate, answered or not. Gives each one's time from then, sorted.
    pub(crate) async fn open_loop(&mut self, time: Duration, rate: f64) -> Vec<Duration> {
        let (due, ready) = (&RefCell::new(Vec::new()), &Semaphore::new(0));
        let (taken, times, workload) = (&Cell::new(0), &RefCell::new(Vec::new()), self.workload);
        let clock = async {
            let (start, mut ticks) =
                (Instant::now(), tokio::time::interval(Duration::from_millis(1)));
            while start.elapsed() < time || times.borrow().len() < due.borrow().len() {
                ticks.tick().await;
                let total = (start.elapsed().min(time).as_secs_f64() * rate) as usize + 1;
                ready.add_permits(total - due.borrow().len());
                due.borrow_mut().resize(total, Instant::now());
            }
            ready.close();
        };
        let run = async |connection: &mut Connection| {
            while let Ok(permit) = ready.acquire().await {
                permit.forget();
                let since: Instant = due.borrow()[taken.replace(taken.get() + 1)];
                let counts = connection.call(workload).await;
                times.borrow_mut().push(counts.then(|| since.elapsed()));
            }
        };
        let running: FuturesUnordered<_> = self.connections.iter_mut().map(&run).collect();
        tokio::join!(clock, running.count());
        let mut times: Vec<_> = times.take().into_iter().flatten().collect();
        times.sort();
        times
    }
}
