"""Deploys, sends, reads, decodes an error and watches events. Arguments: URL, key, bytecode."""

import sys
import time
from typing import Any

from web3 import HTTPProvider, Web3
from web3.exceptions import ContractCustomError
from web3.middleware import SignAndSendRawMiddlewareBuilder

url, key, bytecode = sys.argv[1:]
word = [{"name": "value", "type": "uint256", "indexed": False}]
abi: Any = [
    {"type": "function", "name": "set", "inputs": word, "outputs": []},
    {"type": "function", "name": "get", "inputs": [], "outputs": word},
    {"type": "event", "name": "Set", "inputs": word, "anonymous": False},
]
w3 = Web3(HTTPProvider(url, exception_retry_configuration=None))
signer: Any = SignAndSendRawMiddlewareBuilder.build(key)
w3.middleware_onion.inject(signer, layer=0)
w3.eth.default_account = w3.eth.account.from_key(key).address

sent = w3.eth.contract(abi=abi, bytecode=bytecode).constructor().transact()
address = w3.eth.wait_for_transaction_receipt(sent)["contractAddress"]
assert address
contract = w3.eth.contract(address=address, abi=abi)
events = contract.events.Set.create_filter(from_block="latest")
for value in [1, 2, 3]:
    w3.eth.wait_for_transaction_receipt(contract.functions.set(value).transact())
    assert contract.functions.get().call() == value
try:
    contract.functions.set(0).call()
    sys.exit("the call did not revert")
except ContractCustomError as error:
    assert error.data == Web3.keccak(text="TooSmall(uint256)")[:4].to_0x_hex() + "00" * 32
heard: list[int] = []
while len(heard) < 3:
    heard += [event["args"]["value"] for event in events.get_new_entries()]
    time.sleep(0.02)
assert heard == [1, 2, 3]
