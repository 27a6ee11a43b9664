/** Whose is a contested name? As in Serf's `resolveNodeConflict` several members say, because one may merely be behind. */
import { formatEndpoint } from "../../runtime/address.js";
import type { Pool } from "../pool.js";
import { type GossipNode, sameAddress } from "../wire/node.js";
import { type Standing, standingIn } from "./standing.js";

const MAX_VOTERS = 5;

/** How each of the first few `voters` that answers lists our name. */
export async function gatherVotes({ messenger, swim }: Pool, voters: GossipNode[]): Promise<Standing[]> {
  const views = await Promise.allSettled(voters.slice(0, MAX_VOTERS).map((voter) => messenger.peek(voter)));
  return views.flatMap((view) => (view.status === "fulfilled" ? standingIn(view.value, swim.self) : []));
}

/** A tie goes to the lower address. */
export function winsVote(votes: Standing[], self: GossipNode, rival: GossipNode): boolean {
  const listed = votes.flatMap((vote) => (vote.kind === "absent" ? [] : vote.record.node));
  const ours = listed.filter((node) => sameAddress(node, self)).length;
  const theirs = listed.length - ours;
  if (ours !== theirs) return ours > theirs;
  return ours > 0 && formatEndpoint(self) < formatEndpoint(rival);
}
