// Prints the confirmed stream from height 1, with a client that buf generated. Argument: URL.
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { BlockService, Step } from "./generated/sapwood/v1/stream_pb.js";

const client = createClient(BlockService, createGrpcTransport({ baseUrl: process.argv[2] }));
for await (const { event } of client.subscribeBlocks({ start: { case: "fromNumber", value: 1n } })) {
  if (event.case === "block") {
    console.log(Step[event.value.step], `0x${Buffer.from(event.value.header?.hash ?? []).toString("hex")}`);
  }
}
