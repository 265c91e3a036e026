// Deploys, sends, reads, decodes an error and watches events. Arguments: URL, key, bytecode.
import assert from "node:assert/strict";
import { Contract, ContractFactory, isCallException, JsonRpcProvider, Wallet, WebSocketProvider } from "ethers";

const [url, key, bytecode] = process.argv.slice(2);
const abi = [
  "function set(uint256 value)",
  "function get() view returns (uint256)",
  "event Set(uint256 value)",
  "error TooSmall(uint256 value)",
];
// Its own cache would repeat a nonce on a chain as quick as this one.
const options = { cacheTimeout: -1, pollingInterval: 50 };
const provider = url.startsWith("ws") ? new WebSocketProvider(url, undefined, options) : new JsonRpcProvider(url, undefined, options);
const wallet = new Wallet(key, provider);

const deployed = await (await new ContractFactory(abi, bytecode, wallet).deploy()).waitForDeployment();
const contract = new Contract(deployed.target, abi, wallet);
const heard: bigint[] = [];
await contract.on("Set", (value: bigint) => heard.push(value));
for (const value of [1n, 2n, 3n]) {
  await (await contract.set(value)).wait();
  assert.equal(await contract.get(), value);
}
await assert.rejects(contract.set.staticCall(0), (error) => isCallException(error) && error.revert?.name === "TooSmall");
while (heard.length < 3) await new Promise((resolve) => setTimeout(resolve, 20));
assert.deepEqual(heard, [1n, 2n, 3n]);
process.exit(0);
