// Keep a run's page up to date. Each request stands alone, so nothing is missed after a break.

import { take, toast } from "./page.js";
import { askOnce, signIn } from "./server.js";

const [USUAL_MS, SLOWEST_MS] = [1000, 5000];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const isAtTheEnd = () => scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 40;

export async function follow(live) {
  for (let faults = 0, hasAsked = false; ; ) {
    await pause(Math.min(USUAL_MS * (faults + 1), SLOWEST_MS));
    if (document.hidden) continue;
    try {
      const html = await askOnce(location.href, { headers: { "Poimen-Seen": live.dataset.seen } });
      const keepsUp = "follows" in live.dataset && isAtTheEnd();
      if (html) take(live.id, html);
      if (html && keepsUp) scrollTo(0, document.body.scrollHeight);
      if (faults) toast("Connected again.", 3);
      [faults, hasAsked] = [0, false];
    } catch (error) {
      faults += 1;
      toast(error.status ? `This page is not up to date. ${error.message}` : "Reconnecting…");
      if (error.status === 401 && !hasAsked) {
        hasAsked = true;
        signIn();
      }
    }
  }
}
