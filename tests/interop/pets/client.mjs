// One lease's life with npm's client. OPENPETS_DISCOVERY_FILE says where the app is.
import { createRequire } from "node:module";

const { createOpenPetsClient, allowedReactions } = createRequire(`${process.env.INTEROP_NODE_FOLDER}/`)(
  "@open-pets/client",
);
const client = createOpenPetsClient();
const seen = { reactions: allowedReactions, lease: await client.acquireLease({ requestedPetId: "tux" }) };
const { leaseId } = seen.lease;
seen.status = await client.status({ leaseId });
seen.reacted = await client.react("waving", { leaseId });
seen.said = await client.say("Hello", { reaction: "success", leaseId });
seen.renewed = await client.heartbeatLease(leaseId);
seen.released = await client.releaseLease(leaseId);
seen.afterwards = await client.heartbeatLease(leaseId).catch((error) => error.code);
process.stdout.write(JSON.stringify(seen));
