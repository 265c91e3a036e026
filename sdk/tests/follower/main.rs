//! The follower against faults that a real gateway will not show on demand.

mod script;

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use prost::Message;
use sapwood_sdk::{
    Access, CURSOR_ERROR_TRAILER, Error, Follower, SetupError, Start,
    v1::{
        BlockStep, CursorError, Log, LogFilter, SubscribeBlocksRequest, cursor_error::Reason,
        subscribe_blocks_request::Start as From, subscribe_blocks_response::Event,
    },
};
use script::{Gateway, block, heartbeat, step};
use tonic::{Code, Status, metadata::MetadataValue};

async fn next(follower: &mut Follower) -> Result<BlockStep, Error> {
    tokio::time::timeout(Duration::from_secs(60), follower.next()).await.expect("no step came")
}

async fn expect_blocks(follower: &mut Follower, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        assert_eq!(next(follower).await, Ok(step(number)));
    }
}

fn after(number: u64) -> Option<From> {
    Some(From::Cursor(step(number).cursor))
}

fn big_block(logs: usize, bytes_each: usize) -> BlockStep {
    let log = Log { data: vec![7; bytes_each].into(), ..Log::default() };
    BlockStep { logs: vec![log; logs], ..step(1) }
}

#[tokio::test]
async fn it_resumes_from_its_last_cursor_with_the_same_request() {
    let gateway = Gateway::playing([
        vec![Err(Status::unavailable("starting"))],
        vec![block(5), block(6), Err(Status::internal("broken"))],
        vec![Err(Status::not_found("restarted, and knows no chain yet"))],
        vec![block(7)],
    ])
    .await;
    let builder = Follower::builder([format!("{}/10", gateway.url)])
        .access(Access { token: Some("sesame".into()), ca_pem: None })
        .start(Start::Height(5))
        .final_only(true)
        .logs(LogFilter::default());
    expect_blocks(&mut builder.build().unwrap(), 5..=7).await;

    let five = Some(From::FromNumber(5));
    let expected = [five.clone(), five, after(6), after(6)].map(|start| SubscribeBlocksRequest {
        chain: "10".into(),
        start,
        final_only: true,
        logs: Some(LogFilter::default()),
    });
    assert_eq!(gateway.requests(), expected);
    assert_eq!(gateway.authorization(), "Bearer sesame");
}

#[tokio::test]
async fn it_leaves_a_silent_gateway_and_a_paused_one() {
    let silent = Gateway::playing([vec![block(1), heartbeat(500, false)]]).await;
    let paused = Gateway::playing([vec![heartbeat(600_000, true); 3]]).await;
    let healthy = Gateway::playing([vec![block(2)]]).await;
    let builder = Follower::builder([&silent.url, &paused.url, &healthy.url]);
    expect_blocks(&mut builder.patience(Duration::from_secs(600)).build().unwrap(), 1..=2).await;
    assert_eq!(healthy.requests()[0].start, after(1));
}

#[tokio::test]
async fn it_leaves_a_gateway_that_accepts_and_never_answers() {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let healthy = Gateway::playing(vec![vec![block(1)]; 10]).await;
    let urls = [format!("http://{}", mute.local_addr().unwrap()), healthy.url.clone()];
    let builder = Follower::builder(urls).patience(Duration::from_secs(1));
    expect_blocks(&mut builder.build().unwrap(), [1]).await;
}

#[tokio::test]
async fn a_cancelled_wait_loses_nothing() {
    let lost = || Err(Status::unavailable("gone"));
    let scripts = [vec![block(1), lost()], vec![block(2), block(3), lost()], vec![block(4)]];
    let gateway = Gateway::playing(scripts).await;
    let mut follower = Follower::builder([&gateway.url]).build().unwrap();
    let mut numbers = Vec::new();
    while numbers.len() < 4 {
        numbers.extend(follower.next().now_or_never().map(|step| step.unwrap().number()));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!((numbers, gateway.requests().len()), (vec![1, 2, 3, 4], 3));
}

#[tokio::test]
async fn errors_that_a_retry_cannot_cure_are_typed_and_end_the_stream() {
    let (reason, message) = (Reason::UnknownBlock, String::from("why"));
    let trailer = CursorError { reason: reason.into(), restart_from: 41 }.encode_to_vec();
    let mut lost = Status::out_of_range("why");
    lost.metadata_mut().insert_bin(CURSOR_ERROR_TRAILER, MetadataValue::from_bytes(&trailer));
    let refused = [Code::InvalidArgument, Code::NotFound, Code::Unauthenticated].map(|code| {
        (Status::new(code, "why"), Error::BadRequest { code, message: message.clone() })
    });
    let stopped = [
        (lost, Error::Cursor { reason, restart_from: 41, message: message.clone() }),
        (Status::failed_precondition("why"), Error::Halted { message }),
    ];
    for (status, error) in refused.into_iter().chain(stopped) {
        let gateway = Gateway::playing([vec![Err(status)], vec![block(1)]]).await;
        let steps = Follower::builder([&gateway.url]).build().unwrap().into_stream();
        assert_eq!(steps.take(2).collect::<Vec<_>>().await, [Err(error)]);
        assert_eq!(gateway.requests().len(), 1);
    }
}

#[tokio::test]
async fn it_goes_on_after_a_halt_when_asked_again() {
    let halt = Err(Status::failed_precondition("halted"));
    let gateway = Gateway::playing([vec![block(1), halt], vec![block(2)]]).await;
    let mut follower = Follower::builder([&gateway.url]).build().unwrap();
    expect_blocks(&mut follower, [1]).await;
    assert!(matches!(next(&mut follower).await, Err(Error::Halted { .. })));
    expect_blocks(&mut follower, [2]).await;
    assert_eq!(gateway.requests()[1].start, after(1));
}

#[tokio::test]
async fn a_block_with_100_mb_of_logs_decodes_and_a_limit_refuses_it() {
    let big = big_block(100, 1 << 20);
    let gateway = Gateway::playing(vec![vec![Ok(Event::Block(big.clone()))]; 2]).await;
    let builder = Follower::builder([&gateway.url]);
    assert!(next(&mut builder.clone().build().unwrap()).await == Ok(big));
    let error = next(&mut builder.max_message_bytes(1 << 20).build().unwrap()).await.err();
    assert!(matches!(error, Some(Error::BadRequest { code: Code::OutOfRange, .. })), "{error:?}");
}

#[tokio::test]
async fn a_step_that_is_slow_to_arrive_is_not_silence() {
    // At least 7.5 s on this link, against 4.5 s of patience.
    let big = big_block(6, 1 << 20);
    let script = vec![heartbeat(1500, false), Ok(Event::Block(big.clone()))];
    let gateway = Gateway::playing([script]).await;
    let mut follower = Follower::builder([gateway.slow_link().await]).build().unwrap();
    assert!(next(&mut follower).await == Ok(big));
}

#[test]
fn unusable_urls_are_refused_at_once() {
    let refusal = |urls: &[&str]| Follower::builder(urls.to_vec()).build().err();
    let bad = ["", "host:8663", "ws://host", "http://u:key@host", "http://h?key", "http://h:99999"];
    for url in bad {
        assert_eq!(refusal(&[url]), Some(SetupError::Url.into()), "{url}");
    }
    assert_eq!(refusal(&[]), Some(SetupError::Url.into()));
    assert_eq!(refusal(&["http://a/1", "http://b/2"]), Some(SetupError::ChainsDiffer.into()));
    assert_eq!(refusal(&["http://a/1/", "http://[::1]:8663"]), None);
}
