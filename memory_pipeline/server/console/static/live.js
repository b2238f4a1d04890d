// Polls to keep a run's page current. Each answer is the whole state, so an outage loses nothing.

import { replaceElement, toast } from "./page.js";
import { askOnce, signIn } from "./server.js";

const [POLL_MS, MAX_POLL_MS] = [1000, 5000];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const isAtTheEnd = () => scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 40;

export async function follow(live) {
  for (let failures = 0, hasAsked = false; ; ) {
    await pause(Math.min(POLL_MS * (failures + 1), MAX_POLL_MS));
    if (document.hidden) continue;
    try {
      const html = await askOnce(location.href, { headers: { "Poimen-Seen": live.dataset.seen } });
      const keepsUp = "follows" in live.dataset && isAtTheEnd();
      if (html) replaceElement(live.id, html);
      if (html && keepsUp) scrollTo(0, document.body.scrollHeight);
      if (failures) toast("Connected again.", 3);
      [failures, hasAsked] = [0, false];
    } catch (error) {
      failures += 1;
      toast(error.status ? `This page is not up to date. ${error.message}` : "Reconnecting…");
      if (error.status === 401 && !hasAsked) {
        hasAsked = true;
        signIn();
      }
    }
  }
}
