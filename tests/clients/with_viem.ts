// Deploys, sends, reads, decodes an error and watches events. Arguments: URL, key, bytecode.
import assert from "node:assert/strict";
import { BaseError, ContractFunctionRevertedError, createWalletClient, type Hex, http, parseAbi, publicActions, webSocket } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { foundry } from "viem/chains";

const [url, key, bytecode] = process.argv.slice(2) as [string, Hex, Hex];
const abi = parseAbi([
  "function set(uint256 value)",
  "function get() view returns (uint256)",
  "event Set(uint256 value)",
  "error TooSmall(uint256 value)",
]);
const transport = url.startsWith("ws") ? webSocket(url, { retryCount: 0 }) : http(url, { retryCount: 0 });
const account = privateKeyToAccount(key);
const client = createWalletClient({ account, chain: foundry, transport, pollingInterval: 50, cacheTime: 0 }).extend(publicActions);

const { contractAddress: address } = await client.waitForTransactionReceipt({ hash: await client.deployContract({ abi, bytecode }) });
assert(address);
const heard: (bigint | undefined)[] = [];
client.watchContractEvent({
  abi,
  address,
  onLogs: (logs) => heard.push(...logs.map((log) => log.args.value)),
  onError: assert.ifError,
});
for (const value of [1n, 2n, 3n]) {
  await client.waitForTransactionReceipt({ hash: await client.writeContract({ abi, address, functionName: "set", args: [value] }) });
  assert.equal(await client.readContract({ abi, address, functionName: "get" }), value);
}
await assert.rejects(client.simulateContract({ abi, address, functionName: "set", args: [0n] }), (error) => {
  const cause = error instanceof BaseError && error.walk((inner) => inner instanceof ContractFunctionRevertedError);
  return cause instanceof ContractFunctionRevertedError && cause.data?.errorName === "TooSmall";
});
while (heard.length < 3) await new Promise((resolve) => setTimeout(resolve, 20));
assert.deepEqual(heard, [1n, 2n, 3n]);
process.exit(0);
