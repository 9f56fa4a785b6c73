const SLOWER_WHEN_HIDDEN = 5;

/**
 * Calls `work` now, then every `seconds` and when the window gets the focus, until `signal` aborts or `work`
 * returns false. Calls never overlap. `report` gets each error, or null. Returns a function that asks for a
 * call at once.
 */
export function poll(signal, seconds, work, report = () => {}) {
  let timer;
  let isBusy = false;
  let isWanted = false;
  let isDone = false;

  async function refresh() {
    clearTimeout(timer);
    isWanted = isBusy;
    if (isBusy || signal.aborted) return;
    isBusy = true;
    try {
      isDone = (await work()) === false;
      report(null);
    } catch (error) {
      report(error);
    }
    isBusy = false;
    if (isWanted) refresh();
    else if (!isDone)
      timer = setTimeout(refresh, seconds * 1000 * (document.hidden ? SLOWER_WHEN_HIDDEN : 1));
  }

  window.addEventListener("focus", () => isDone || isBusy || refresh(), { signal });
  queueMicrotask(refresh);
  return refresh;
}
