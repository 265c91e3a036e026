//! Calls on small hand-assembled contracts. Expected texts are geth's.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_consensus::Header;
use alloy_primitives::{Address, B256, U256, hex};
use revm::{database::InMemoryDB, state::AccountInfo};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::bytecode;

const MAIN: Address = Address::repeat_byte(0xa1);
const HELPER: Address = Address::repeat_byte(0xa2);
const HEAD: B256 = B256::repeat_byte(0x77);

/// Returns the word on top of the stack.
const RETURN_TOP: &str = "60005260206000f3";
/// Adds one to slot 0, logs topic 7, and returns the new value.
const COUNTER: &str = "60005460010180600055600760006000a160005260206000f3";
const LOOP: &str = "5b600056";
/// Reverts with `Error("no")`.
const REFUSE: &str = "6308c379a060005260206020526002604052616e6f60f01b6060526064601cfd";

fn calls(target: Address) -> String {
    format!("6000600060006000600073{}5af150", hex::encode(target))
}

fn parse<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn to_main() -> CallRequest {
    parse(json!({ "to": MAIN }))
}

struct World {
    db: InMemoryDB,
    block: BlockContext,
    limits: Limits,
}

impl World {
    fn new(main: &str, helper: &str) -> Self {
        let mut db = InMemoryDB::default();
        for (address, code) in [(MAIN, main), (HELPER, helper)] {
            let code = bytecode(hex::decode(code).unwrap().into());
            db.insert_account_info(address, AccountInfo::from_bytecode(code));
        }
        db.cache.block_hashes.insert(U256::from(10), HEAD);
        let header = Header {
            number: 10,
            timestamp: 100,
            gas_limit: 30_000_000,
            base_fee_per_gas: Some(7),
            excess_blob_gas: Some(0),
            ..Header::default()
        };
        let rules = Arc::new(Rules::from_fork(1, "osaka").unwrap());
        let limits = Limits { time: Duration::from_secs(600), ..Limits::default() };
        Self { db, block: BlockContext::new(rules, HEAD, header).unwrap(), limits }
    }

    fn run<T>(&mut self, run: impl FnOnce(&mut Session<'_>) -> T) -> T {
        let mut pace = |_, _| true;
        let meter = Meter::new(self.limits, Instant::now(), &mut pace);
        run(&mut Session::new(&self.block, &mut self.db, meter))
    }

    fn word(&mut self, request: Value, state: Value, block: Value) -> U256 {
        let output = self.run(|session| {
            let (state, block) = (parse::<Option<_>>(state), parse::<Option<_>>(block));
            session.apply_overrides(state.as_ref(), block.as_ref())?;
            session.call(&parse(request))
        });
        U256::from_be_slice(&output.unwrap())
    }

    fn trace(&mut self, options: Value) -> Value {
        let json = self.run(|session| session.trace(&to_main(), &parse(options))).unwrap();
        serde_json::from_slice(&json).unwrap()
    }
}

#[test]
fn a_revert_keeps_its_reason_and_data() {
    let error = World::new(REFUSE, "").run(|session| session.call(&to_main())).unwrap_err();
    assert_eq!((error.code(), error.to_string()), (3, "execution reverted: no".into()));
    assert_eq!(error.for_leafage(), (-39000, "revert: no".into()));
    assert!(matches!(error, CallError::Reverted(data) if data.len() == 100));
}

#[test]
fn halts_and_invalid_calls_read_as_in_geth() {
    let zero = Address::ZERO;
    for (code, fields, expected) in [
        ("fe", json!({}), "invalid opcode: INVALID".to_owned()),
        ("21", json!({}), "invalid opcode: opcode 0x21 not defined".into()),
        ("600101", json!({}), "stack underflow (1 <=> 2)".into()),
        ("600182", json!({}), "stack underflow (1 <=> 3)".into()),
        ("600556", json!({}), "invalid jump destination".into()),
        (LOOP, json!({ "gas": "0x6000" }), "out of gas".into()),
        (
            "00",
            json!({ "gas": "0x10" }),
            "err: intrinsic gas too low: have 16, want 21000 (supplied gas 16)".into(),
        ),
        (
            "00",
            json!({ "gas": "0x10", "value": "0x5" }),
            format!(
                "err: insufficient funds for gas * price + value: address {zero} have 0 want 5 \
                 (supplied gas 16)"
            ),
        ),
        (
            "00",
            json!({ "gas": "0x10", "gasPrice": "0x1" }),
            format!(
                "err: max fee per gas less than block base fee: address {zero}, maxFeePerGas: 1, \
                 baseFee: 7 (supplied gas 16)"
            ),
        ),
        (
            "00",
            json!({ "chainId": "0x2" }),
            "chainId does not match node's (have=2, want=1)".into(),
        ),
    ] {
        let mut request = fields;
        request["to"] = json!(MAIN);
        let error = World::new(code, "").run(|session| session.call(&parse(request))).unwrap_err();
        assert_eq!((error.code(), error.to_string()), (-32000, expected));
    }
}

#[test]
fn a_call_sees_the_base_fee_only_when_it_offers_a_fee() {
    let mut world = World::new(&format!("48{RETURN_TOP}"), "");
    assert_eq!(world.word(json!({ "to": MAIN }), Value::Null, Value::Null), 0);
    let rich = json!({ Address::ZERO.to_string(): { "balance": "0xffffffffffff" } });
    assert_eq!(world.word(json!({ "to": MAIN, "maxFeePerGas": "0x9" }), rich, Value::Null), 7);
}

#[test]
fn state_replaces_all_storage_and_state_diff_only_its_slots() {
    let mut world = World::new(&format!("60005460015401{RETURN_TOP}"), "");
    world.db.insert_account_storage(MAIN, U256::ZERO, U256::from(100)).unwrap();
    let slots = json!({ B256::with_last_byte(1).to_string(): B256::with_last_byte(5) });
    for (member, sum) in [("stateDiff", 105), ("state", 5)] {
        let state = json!({ MAIN.to_string(): { member: slots } });
        assert_eq!(world.word(json!({ "to": MAIN }), state, Value::Null), sum);
    }
    assert_eq!(world.word(json!({ "to": MAIN }), Value::Null, Value::Null), 100);
}

#[test]
fn a_precompile_can_be_replaced_and_moved() {
    let (identity, elsewhere) = (Address::with_last_byte(4), Address::repeat_byte(9));
    let change =
        json!({ "code": format!("0x602a{RETURN_TOP}"), "movePrecompileToAddress": elsewhere });
    let state = json!({ identity.to_string(): change });
    let mut world = World::new("", "");
    for (to, answer) in [(identity, 42), (elsewhere, 3)] {
        let request = json!({ "to": to, "input": "0x03" });
        assert_eq!(world.word(request, state.clone(), Value::Null), answer);
    }
}

#[test]
fn the_next_block_sees_the_hash_of_the_block_it_runs_on() {
    let mut world = World::new(&format!("600a40{RETURN_TOP}"), "");
    let seen = world.word(json!({ "to": MAIN }), Value::Null, json!({ "number": "0xb" }));
    assert_eq!(B256::from(seen), HEAD);
}

#[test]
fn an_estimate_is_enough_and_within_the_tolerance() {
    let mut world = World::new(&format!("{}00", calls(HELPER)), COUNTER);
    let transfer = parse(json!({ "to": Address::repeat_byte(1) }));
    assert_eq!(world.run(|session| session.estimate_gas(&transfer)).unwrap(), 21_000);

    let counter = |gas: Option<u64>| parse(json!({ "to": HELPER, "gas": gas }));
    let gas = world.run(|session| session.estimate_gas(&counter(None))).unwrap();
    assert!(world.run(|session| session.call(&counter(Some(gas)))).is_ok());
    assert!(world.run(|session| session.call(&counter(Some(gas * 98 / 100)))).is_err());
    let error = world.run(|session| session.estimate_gas(&counter(Some(22_000)))).unwrap_err();
    assert_eq!(error.to_string(), "gas required exceeds allowance (22000)");
}

#[test]
fn an_access_list_holds_what_nested_calls_touch() {
    let mut world = World::new(&format!("{}00", calls(HELPER)), COUNTER);
    let result = json!(world.run(|session| session.create_access_list(&to_main())).unwrap());
    assert_eq!(result["accessList"], json!([{ "address": HELPER, "storageKeys": [B256::ZERO] }]));
    assert_eq!(result.get("error"), None);
}

#[test]
fn a_call_trace_nests_calls_and_drops_the_logs_of_failed_ones() {
    let main = format!("{}{}00", calls(HELPER), calls(Address::with_last_byte(4)));
    let options = json!({ "tracer": "callTracer", "tracerConfig": { "withLog": true } });
    let trace = World::new(&main, COUNTER).trace(options.clone());
    assert_eq!(trace["calls"].as_array().unwrap().len(), 2);
    assert_eq!(trace["calls"][0]["logs"][0]["topics"], json!([B256::with_last_byte(7)]));

    let trace = World::new(&main, &format!("60006000a0{REFUSE}")).trace(options);
    let failed = &trace["calls"][0];
    assert_eq!(
        (&failed["error"], &failed["revertReason"]),
        (&json!("execution reverted"), &json!("no"))
    );
    assert_eq!(failed.get("logs"), None);
}

#[test]
fn the_deepest_calls_are_traced_without_overflowing_the_stack() {
    let mut world = World::new(&format!("{}00", calls(MAIN)), "");
    world.limits.gas_cap = u64::MAX / 2;
    let options = parse(json!({ "tracer": "callTracer" }));
    let json = world.run(|session| session.trace(&to_main(), &options)).unwrap();
    assert!(String::from_utf8(json).unwrap().ends_with(&"]}".repeat(1025)));
}

#[test]
fn a_prestate_diff_lists_only_what_changed() {
    let mut world = World::new(COUNTER, "");
    world.db.insert_account_storage(MAIN, U256::ZERO, U256::from(4)).unwrap();
    let diff =
        world.trace(json!({ "tracer": "prestateTracer", "tracerConfig": { "diffMode": true } }));
    let slot = |value| json!({ B256::ZERO.to_string(): B256::with_last_byte(value) });
    let main = format!("{MAIN:#x}");
    assert_eq!(diff["pre"][&main]["storage"], slot(4));
    assert_eq!(diff["post"][&main], json!({ "storage": slot(5) }));
}

#[test]
fn the_default_tracer_lists_each_instruction() {
    let trace = World::new("6001600201", "").trace(json!({}));
    let add = json!({ "pc": 4, "op": "ADD", "gas": 199_978_994, "gasCost": 3, "depth": 1, "stack": ["0x1", "0x2"] });
    assert_eq!((&trace["gas"], &trace["structLogs"][2]), (&json!(21_009), &add));
}

#[test]
fn multicall_items_do_not_see_each_other_and_simulated_ones_do() {
    let (mut world, twice) = (World::new(COUNTER, ""), [to_main(), to_main()]);
    let multi = json!(world.run(|s| s.multicall(&twice, Dialect::Contract, false)).unwrap());
    assert_eq!(multi["results"][1]["result"], json!(B256::with_last_byte(1)));

    let simulated = json!(world.run(|session| session.simulate(&twice)).unwrap());
    let (trace, event) =
        (&simulated["results"][1]["traces"][0], &simulated["results"][1]["events"][0]);
    assert_eq!(trace["output"], json!(B256::with_last_byte(2)));
    assert_eq!((&trace["storage_change"], &event["parent_trace_id"]), (&json!(true), &trace["id"]));

    let pre = json!(world.run(|session| session.pre_trace_many(&twice)).unwrap());
    assert_eq!(pre[1]["trace"][0]["result"]["output"], json!(B256::with_last_byte(2)));
    assert_eq!(pre[1]["logs"][0]["logIndex"], "0x1");
}

#[test]
fn each_multicall_has_its_own_codes_for_failed_and_skipped_items() {
    let (mut world, items) = (World::new(REFUSE, ""), [to_main(), parse(json!({ "to": HELPER }))]);
    for (dialect, codes) in [(Dialect::Eth, [-40014, -40015]), (Dialect::Contract, [-39000; 2])] {
        let result = json!(world.run(|session| session.multicall(&items, dialect, true)).unwrap());
        assert_eq!([0, 1].map(|item| result["results"][item]["code"].as_i64().unwrap()), codes);
        assert_eq!(result["stats"]["success"], false);
    }
}

#[test]
fn the_native_token_takes_input_of_any_length() {
    let mut world = World::new("", "");
    world.db.insert_account_info(MAIN, AccountInfo::from_balance(U256::from(9)));
    let balance_of = format!("0x70a08231{}", hex::encode(MAIN.into_word()));
    let items =
        [balance_of.clone(), format!("{balance_of}ffff"), "0x70a08231".into(), "0x12345678".into()]
            .map(|input| parse(json!({ "to": Address::repeat_byte(0xee), "input": input })));
    let result =
        json!(world.run(|session| session.multicall(&items, Dialect::Eth, false)).unwrap());
    let results = result["results"].as_array().unwrap();
    let codes: Vec<_> = results.iter().map(|item| item["code"].as_i64().unwrap()).collect();
    assert_eq!(codes, [0, 0, -40000, -40001]);
    assert_eq!(results[1]["result"], json!(B256::with_last_byte(9)));
}

#[test]
fn a_call_stops_at_its_time_and_memory_limits() {
    let mut world = World::new(LOOP, "");
    world.limits =
        Limits { gas_cap: u64::MAX / 2, time: Duration::from_millis(20), ..world.limits };
    let stopped = world.run(|session| session.call(&to_main()));
    assert!(matches!(stopped, Err(CallError::Timeout(_))), "{stopped:?}");

    // The limit ends the whole call, so a contract cannot catch it and return something else.
    let mut world = World::new(&format!("{}00", calls(HELPER)), "60016220000052");
    world.limits.memory = 1 << 20;
    let stopped = world.run(|session| session.call(&to_main()));
    assert!(matches!(stopped, Err(CallError::Memory(_))), "{stopped:?}");
}

#[test]
fn the_pace_function_hears_of_gas_that_was_executed_and_not_of_gas_that_was_offered() {
    for (helper, interrupted) in [(COUNTER, false), (LOOP, true)] {
        let World { mut db, block, limits } = World::new(&format!("{}00", calls(HELPER)), helper);
        let mut pace = |gas, _| gas < 100_000;
        let meter = Meter::new(limits, Instant::now(), &mut pace);
        let result = Session::new(&block, &mut db, meter).call(&to_main());
        assert_eq!(matches!(result, Err(CallError::Interrupted)), interrupted);
    }
}

#[test]
fn a_call_that_opens_no_frame_has_its_result() {
    let mut world = World::new("", "");
    let mut call =
        |to| world.run(|session| session.call(&parse(json!({ "to": to, "data": "0x07" }))));
    assert!(call(MAIN).unwrap().is_empty());
    assert_eq!(call(Address::with_last_byte(4)).unwrap()[..], [7]);
}

#[test]
fn a_call_that_reads_its_block_or_pays_its_fee_is_noticed() {
    let reads = |request| {
        super::noting_block_reads(|| {
            World::new("", "").run(|session| session.call(&parse(request)))
        })
        .1
    };
    for opcode in 0x30..0x50 {
        let expected = (0x40..=0x4b).contains(&opcode) && ![0x46, 0x47, 0x49].contains(&opcode);
        assert_eq!(
            reads(json!({ "data": format!("0x5f5f5f5f{opcode:x}") })),
            expected,
            "{opcode:#x}"
        );
    }
    assert!(reads(json!({ "to": MAIN, "gasPrice": "0x1" })));
}

/// A trace takes revm's own instructions one by one, and a plain call takes the shortcut.
#[test]
fn random_stack_programs_end_alike_traced_or_not() {
    use rand::{RngExt, SeedableRng};
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(7);
    let fixed = hex!("01 02 03 10 11 14 15 16 17 18 19 1b 1c 50 5b 5f 80 81 87 8f 90 91 97 9f 5a");
    let mut outcomes = std::collections::BTreeMap::new();
    for _ in 0..1500 {
        let mut code = String::new();
        for _ in 0..random.random_range(10..30) {
            let bits = [1, 8, 9, 64, 65, 256][random.random_range(0..6)];
            code += &format!("7f{:064x}", U256::from_limbs(random.random()) >> (256 - bits));
        }
        let mut landings = vec![1];
        for _ in 0..random.random_range(1..40) {
            let here = code.len() / 2;
            code += &match random.random_range(0..40) {
                0 => format!("61{:04x}56", landings[random.random_range(0..landings.len())]),
                1 => format!("61{:04x}57", landings[random.random_range(0..landings.len())]),
                2..5 => format!("61{:04x}575f5b", here + 5),
                5..10 => {
                    let width = [1, 2, 3, 4, 20][random.random_range(0..5)];
                    let bytes: [u8; 20] = random.random();
                    format!("{:02x}{}", 0x5f + width, hex::encode(&bytes[..width]))
                }
                _ => format!("{:02x}", fixed[random.random_range(0..fixed.len())]),
            };
            // Some of these are in a push's data, where no jump may land.
            landings.extend(code.ends_with("5b").then(|| code.len() / 2 - 1));
        }
        code += match random.random_ratio(1, 20) {
            true => ["61ff", "63ffff", "73ffff"][random.random_range(0..3)],
            false => "5f526020526040525a60605260805ff3",
        };
        let gas =
            21_000 + [random.random_range(0..400), 25_000][usize::from(random.random_ratio(3, 4))];
        let request: CallRequest = parse(json!({ "to": MAIN, "gas": format!("{gas:#x}") }));
        let mut world = World::new(&code, "");
        let options = parse(json!({ "tracer": "callTracer" }));
        let trace = world.run(|session| session.trace(&request, &options)).unwrap();
        let trace: Value = serde_json::from_slice(&trace).unwrap();
        let kind = match world.run(|session| session.call(&request)) {
            Ok(output) => {
                let traced = trace["output"].as_str().unwrap_or("0x");
                assert_eq!(
                    (traced, &trace["error"]),
                    (&*output.to_string(), &Value::Null),
                    "{code}"
                );
                "returned".to_owned()
            }
            Err(error) => {
                assert_eq!(trace["error"], error.to_string(), "{code}");
                error.to_string().split(" (").next().unwrap().chars().take(15).collect()
            }
        };
        *outcomes.entry(kind).or_insert(0) += 1;
    }
    assert!(outcomes["returned"] > 300 && outcomes.len() >= 4, "{outcomes:?}");
}

#[test]
fn state_that_a_call_piles_up_counts_as_its_memory() {
    // Each writes a new transient slot, or reads a new account, until its gas ends.
    for code in ["5b5a805d5f56", "5b5a31505f56"] {
        let mut world = World::new(code, "");
        world.limits.memory = 1 << 20;
        let error = world.run(|session| session.call(&to_main())).unwrap_err();
        assert!(matches!(error, CallError::Memory(_)), "{code}: {error}");
    }
}
