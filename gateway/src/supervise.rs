//! Runs one chain: starts its tasks, and applies what the registry and the configuration say.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sapwood_upstream::{Member, Members};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Dialer,
    backend::{Backend, Steering, monitor},
    head::{feed, follow},
    stack::Mirror,
    state::ChainState,
};

/// Ends when the chain's stop token fires.
pub(crate) async fn run(state: Arc<ChainState>, mut members: Members, dialer: Dialer) {
    let mut tasks = JoinSet::new();
    tasks.spawn(feed::run(state.clone(), dialer));
    tasks.spawn(follow::run(state.clone()));
    tasks.spawn(record_violations(state.clone()));
    for relay in state.relays.iter() {
        tasks.spawn(monitor::run_relay(state.clone(), relay.clone()));
    }
    let (mut records, mut violations) = (state.records.clone(), state.violation.subscribe());
    let (mut monitors, mut local) = (HashMap::new(), state.local.subscribe());
    loop {
        let mut records_now = records.borrow_and_update().clone();
        for (name, value) in &*local.borrow_and_update() {
            // The admin service encoded them.
            let _ = Arc::make_mut(&mut records_now).read(name, value);
        }
        let wanted = Member::merge(&members.borrow_and_update(), records_now.nodes.values());
        set_backends(&state, wanted, &mut monitors);
        for backend in state.backends.load().iter() {
            backend
                .update(|status| status.steering = Steering::of(backend.id(), &records_now).into());
        }
        state.mirrors.store(Mirror::all(&records_now, &state.mirrors.load()).into());

        state.track(&[], |tracker| tracker.enter_epoch(records_now.epoch));
        let outdated = |(_, epoch): &mut (_, u64)| *epoch < records_now.epoch;
        state.violation.send_if_modified(|found| found.take_if(outdated).is_some());
        let found = *violations.borrow_and_update();
        let own = found.map(|(violation, _)| format!("the chain is halted: {violation}"));
        let reason = records_now.halt_reason().or(own).map(|reason| Arc::new(reason.into()));
        if state.halt.swap(reason.clone()) != reason {
            // Streams must notice too.
            state.confirmed.send_modify(|_| {});
        }
        state.changes.send_replace(());

        tokio::select! {
            () = state.stop.cancelled() => return,
            Ok(()) = records.changed() => {}
            Ok(()) = members.changed() => {}
            Ok(()) = local.changed() => {}
            Ok(()) = violations.changed() => {}
        }
    }
}

type Monitors = HashMap<String, (Arc<Backend>, AbortOnDropHandle<()>)>;

fn set_backends(state: &Arc<ChainState>, wanted: Vec<Member>, monitors: &mut Monitors) {
    monitors.retain(|_, (backend, _)| wanted.contains(&backend.member));
    let backend = |member: Member| {
        let (backend, _) = monitors.entry(member.endpoint.id().to_owned()).or_insert_with(|| {
            let metrics = state.metrics.backend(member.endpoint.id());
            let backend = Arc::new(Backend::new(member, &state.config.load(), metrics));
            let task = tokio::spawn(monitor::run(state.clone(), backend.clone()));
            (backend, AbortOnDropHandle::new(task))
        });
        backend.clone()
    };
    state.backends.store(Arc::new(wanted.into_iter().map(backend).collect()));
}

/// Makes a halt that this gateway found known to every role.
async fn record_violations(state: Arc<ChainState>) {
    let mut violations = state.violation.subscribe();
    while violations.changed().await.is_ok() {
        let Some((violation, epoch)) = *violations.borrow_and_update() else { continue };
        tracing::error!(chain = %state.key, "halting: {violation}");
        while let Err(error) = state.directory.halt(violation, "gateway", epoch).await {
            tracing::warn!(chain = %state.key, "cannot record the halt: {error}");
            sleep(Duration::from_secs(1)).await;
        }
    }
}
