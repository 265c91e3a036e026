//! Where a stream starts, what it carries, and what it refuses.

use prost::Message;
use sapwood_chain::hash_bytes;
use sapwood_sdk::{
    CURSOR_ERROR_TRAILER,
    v1::{
        CursorError, LogFilter, Step, SubscribeBlocksRequest, TopicFilter, cursor_error::Reason,
        subscribe_blocks_request::Start, subscribe_blocks_response::Event,
    },
};
use sapwood_tests::{Anvil, Emitter, Sapwood, ScriptedNode, Subscriber};
use tonic::Status;

fn from(start: Start) -> SubscribeBlocksRequest {
    SubscribeBlocksRequest { start: Some(start), ..Default::default() }
}

async fn up(node: &ScriptedNode) -> Sapwood {
    Sapwood::up().flag("--upstream", node.url()).start().await
}

async fn refusal(sapwood: &Sapwood, start: Start) -> CursorError {
    let first = async { Subscriber::open(&sapwood.url(), from(start)).await?.step().await };
    let status: Status = first.await.unwrap_err();
    let trailer = status.metadata().get_bin(CURSOR_ERROR_TRAILER).expect("a typed error");
    CursorError::decode(trailer.to_bytes().unwrap()).unwrap()
}

#[tokio::test]
async fn a_jump_and_a_reorg_arrive_block_by_block_with_undos_newest_first() {
    let node = ScriptedNode::start(100).await;
    let sapwood = up(&node).await;
    let mut subscriber = Subscriber::open(&sapwood.url(), Default::default()).await.unwrap();
    let mut steps = subscriber.reach(node.head()).await;
    steps.extend(subscriber.reach(node.extend(5)).await);
    steps.extend(subscriber.reach(node.fork(2, 1)).await);
    let seen: Vec<_> = steps.iter().map(|step| (step.step(), step.number())).collect();
    let grown = (100..=105).map(|number| (Step::New, number));
    let reorg = [(Step::Undo, 105), (Step::Undo, 104), (Step::New, 104)];
    assert_eq!(seen, grown.chain(reorg).collect::<Vec<_>>());
}

#[tokio::test]
async fn every_cursor_resumes_across_the_boundary_of_history_while_blocks_arrive() {
    let node = ScriptedNode::start(400).await;
    node.finalize(395);
    let sapwood = up(&node).await;
    let mut whole = Subscriber::from_number(&sapwood.url(), 385).await;
    let mut steps = whole.reach(node.head()).await;
    steps.extend(whole.reach(node.fork(2, 3)).await);
    let mut fold = sapwood_tests::Fold::default();
    for step in steps {
        fold.apply(&step, false);
        let mut resumed =
            Subscriber::open(&sapwood.url(), from(Start::Cursor(step.cursor))).await.unwrap();
        resumed.fold = fold.clone();
        resumed.reach(node.extend(1)).await;
        assert_eq!(resumed.fold.blocks(), node.blocks_from(385));
    }
}

#[tokio::test]
async fn final_only_backfills_from_genesis_with_logs_and_stops_at_finality() {
    let node = ScriptedNode::start(600).await;
    node.finalize(590);
    let sapwood = up(&node).await;
    let logs = Some(LogFilter::default());
    let request = SubscribeBlocksRequest { final_only: true, logs, ..from(Start::FromNumber(0)) };
    let mut subscriber = Subscriber::open(&sapwood.url(), request).await.unwrap();
    subscriber.reach(node.block(590)).await;
    assert_eq!((subscriber.fold.blocks().len(), subscriber.fold.logs().len()), (591, 590));
    let Event::Heartbeat(beat) = subscriber.event().await.unwrap() else { panic!("a step") };
    assert!(!beat.paused);
}

#[tokio::test]
async fn an_undo_repeats_the_filtered_logs_although_the_node_has_forgotten_them() {
    let anvil = Anvil::start().await;
    let emitter = Emitter::deploy(&anvil).await;
    let sapwood = Sapwood::up().flag("--upstream", anvil.url()).start().await;
    let wanted = TopicFilter { any_of: vec![hash_bytes(Emitter::word(7))] };
    let logs = Some(LogFilter { topics: vec![TopicFilter::default(), wanted], addresses: vec![] });
    let request = SubscribeBlocksRequest { logs, ..from(Start::FromNumber(1)) };
    let mut subscriber = Subscriber::open(&sapwood.url(), request).await.unwrap();
    emitter.emit(&anvil, 6).await;
    subscriber.reach(emitter.emit(&anvil, 7).await).await;
    assert_eq!(subscriber.fold.logs().len(), 1);
    anvil.reorg(2, 3).await;
    let steps = subscriber.reach(anvil.head().await).await;
    assert_eq!((steps[0].step(), steps[0].logs.len()), (Step::Undo, 1));
    assert_eq!(subscriber.fold.logs(), []);
}

#[tokio::test]
async fn a_start_that_cannot_be_honoured_says_where_to_restart() {
    let node = ScriptedNode::start(2000).await;
    node.finalize(1990);
    node.prune_below(1000);
    let sapwood = up(&node).await;
    assert_eq!(
        refusal(&sapwood, Start::Cursor("nonsense".into())).await.reason(),
        Reason::Malformed
    );
    let pruned = refusal(&sapwood, Start::FromNumber(5)).await;
    assert_eq!(pruned.reason(), Reason::HistoryUnavailable);
    let step = Subscriber::from_number(&sapwood.url(), pruned.restart_from).await.step().await;
    let cursor = step.unwrap().cursor;

    let other = sapwood_tests::ScriptedChain::new(5, 10).node().await;
    assert_eq!(
        refusal(&up(&other).await, Start::Cursor(cursor)).await.reason(),
        Reason::WrongChain
    );
}

#[tokio::test]
async fn a_stream_outlasts_the_loss_of_the_node_that_fed_it() {
    let first = ScriptedNode::start(10).await;
    let second = first.node().await;
    let up = Sapwood::up().flag("--upstream", first.url()).flag("--upstream", second.url());
    let sapwood = up.start().await;
    let mut subscriber = Subscriber::from_number(&sapwood.url(), 10).await;
    subscriber.reach(first.extend(2)).await;
    first.stop().await;
    subscriber.reach(second.extend(3)).await;
    assert_eq!(subscriber.fold.blocks(), second.blocks_from(10));
}
