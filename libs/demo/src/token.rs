//! The demo's ERC-20 token, assembled here. Its storage is laid out as Solidity would: balances
//! are a mapping at slot 0, allowances one at slot 1, and the supply is slot 2.

use alloy_primitives::{Address, B256, Bytes, U256, address, keccak256};
use alloy_sol_types::{Revert, SolCall, SolError, SolEvent, SolValue, sol};
use revm::bytecode::opcode::*;

/// Where the token lives.
pub const ADDRESS: Address = address!("5a9000000000000000000000000000000000c0de");

/// One whole token.
pub const UNIT: u128 = 10u128.pow(18);

pub(crate) const SUPPLY_SLOT: B256 = B256::with_last_byte(2);

sol! {
    #![sol(all_derives)]
    #[allow(missing_docs)]
    interface Erc20 {
        event Transfer(address indexed from, address indexed to, uint256 value);
        event Approval(address indexed owner, address indexed spender, uint256 value);

        function name() external view returns (string);
        function symbol() external view returns (string);
        function decimals() external view returns (uint8);
        function totalSupply() external view returns (uint256);
        function balanceOf(address owner) external view returns (uint256);
        function allowance(address owner, address spender) external view returns (uint256);
        function approve(address spender, uint256 value) external returns (bool);
        function transfer(address to, uint256 value) external returns (bool);
        function transferFrom(address from, address to, uint256 value) external returns (bool);
    }
}

/// The slot that holds `owner`'s balance.
pub fn balance_slot(owner: Address) -> B256 {
    keccak256((owner, U256::ZERO).abi_encode())
}

/// The deployed bytecode. Comments show the stack, top last.
pub fn code() -> Bytes {
    use Erc20::*;
    let mut a = Assembler::default();
    a.ops(&[CALLVALUE]).jump_if("refuse").ops(&[PUSH0, CALLDATALOAD]).push(&[224]).ops(&[SHR]);
    for (selector, label) in [
        (balanceOfCall::SELECTOR, "balanceOf"),
        (transferCall::SELECTOR, "transfer"),
        (transferFromCall::SELECTOR, "transferFrom"),
        (approveCall::SELECTOR, "approve"),
        (allowanceCall::SELECTOR, "allowance"),
        (totalSupplyCall::SELECTOR, "totalSupply"),
        (decimalsCall::SELECTOR, "decimals"),
        (symbolCall::SELECTOR, "symbol"),
        (nameCall::SELECTOR, "name"),
    ] {
        a.ops(&[DUP1]).push(&selector).ops(&[EQ]).jump_if(label);
    }
    a.label("refuse").ops(&[PUSH0, PUSH0, REVERT]);

    a.label("name").finish(RETURN, &"Sapwood Demo".abi_encode());
    a.label("symbol").finish(RETURN, &"SAP".abi_encode());
    a.label("decimals").push(&[18]).jump("return");
    a.label("totalSupply").push(SUPPLY_SLOT.as_slice()).ops(&[SLOAD]).jump("return");
    a.label("balanceOf").address(0).balance_slot().ops(&[SLOAD]).jump("return");
    a.label("allowance").address(1).address(0).allowance_slot().ops(&[SLOAD]).jump("return");

    a.label("approve").ops(&[CALLER]).address(0).word(1); // owner spender value
    a.ops(&[DUP1, DUP3, DUP5]).allowance_slot().ops(&[SSTORE]).emit(Approval::SIGNATURE_HASH);

    a.label("transfer").ops(&[CALLER]).address(0).word(1).jump("move");
    a.label("transferFrom").address(0).address(1).word(2); // from to value
    a.ops(&[CALLER, DUP4]).allowance_slot().debit("no allowance");
    a.label("move").ops(&[DUP3]).balance_slot().debit("no balance");
    a.ops(&[DUP2]).balance_slot().ops(&[DUP1, SLOAD, DUP3, ADD, SWAP1, SSTORE]);
    a.emit(Transfer::SIGNATURE_HASH);

    a.label("return").ops(&[PUSH0, MSTORE]).push(&[32]).ops(&[PUSH0, RETURN]);
    a.label("no balance").finish(REVERT, &Revert::from("insufficient balance").abi_encode());
    a.label("no allowance").finish(REVERT, &Revert::from("insufficient allowance").abi_encode());
    a.link()
}

#[derive(Default)]
struct Assembler {
    code: Vec<u8>,
    labels: Vec<(&'static str, usize)>,
    jumps: Vec<(&'static str, usize)>,
}

impl Assembler {
    fn ops(&mut self, ops: &[u8]) -> &mut Self {
        self.code.extend(ops);
        self
    }

    fn push(&mut self, bytes: &[u8]) -> &mut Self {
        self.ops(&[PUSH0 + bytes.len() as u8]).ops(bytes)
    }

    fn label(&mut self, name: &'static str) -> &mut Self {
        self.labels.push((name, self.code.len()));
        self.ops(&[JUMPDEST])
    }

    fn target(&mut self, label: &'static str) -> &mut Self {
        self.jumps.push((label, self.code.len() + 1));
        self.push(&[0, 0])
    }

    fn jump(&mut self, label: &'static str) -> &mut Self {
        self.target(label).ops(&[JUMP])
    }

    fn jump_if(&mut self, label: &'static str) -> &mut Self {
        self.target(label).ops(&[JUMPI])
    }

    /// Pushes the call's argument at `index`.
    fn word(&mut self, index: u8) -> &mut Self {
        self.push(&[4 + 32 * index]).ops(&[CALLDATALOAD])
    }

    fn address(&mut self, index: u8) -> &mut Self {
        self.word(index).push(&[0xff; 20]).ops(&[AND])
    }

    /// `key base` becomes the slot of `key` in the mapping at `base`.
    fn mapping(&mut self) -> &mut Self {
        self.push(&[32]).ops(&[MSTORE, PUSH0, MSTORE]).push(&[64]).ops(&[PUSH0, KECCAK256])
    }

    /// `owner` becomes a slot.
    fn balance_slot(&mut self) -> &mut Self {
        self.ops(&[PUSH0]).mapping()
    }

    /// `spender owner` becomes a slot.
    fn allowance_slot(&mut self) -> &mut Self {
        self.push(&[1]).mapping().mapping()
    }

    /// `value slot` becomes `value`, which is taken from the slot if it holds that much.
    fn debit(&mut self, otherwise: &'static str) -> &mut Self {
        self.ops(&[DUP2, DUP2, SLOAD, DUP2, DUP2, LT]).jump_if(otherwise).ops(&[SUB, SWAP1, SSTORE])
    }

    /// Logs `first second value` as `event`, and returns true.
    fn emit(&mut self, event: B256) -> &mut Self {
        self.ops(&[PUSH0, MSTORE, SWAP1]).push(event.as_slice()).push(&[32]).ops(&[PUSH0, LOG3]);
        self.push(&[1]).jump("return")
    }

    /// Returns, or reverts with, constant `data`.
    fn finish(&mut self, op: u8, data: &[u8]) -> &mut Self {
        for (index, chunk) in data.chunks(32).enumerate() {
            self.push(B256::right_padding_from(chunk).as_slice());
            self.push(&[32 * index as u8]).ops(&[MSTORE]);
        }
        self.push(&[data.len() as u8]).ops(&[PUSH0, op])
    }

    fn link(mut self) -> Bytes {
        for (label, at) in self.jumps {
            let (_, target) = self.labels.iter().find(|(name, _)| *name == label).expect("a label");
            self.code[at..at + 2].copy_from_slice(&(*target as u16).to_be_bytes());
        }
        self.code.into()
    }
}
