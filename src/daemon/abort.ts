/** Settles as `work` does, or resolves to `undefined` as soon as the signal aborts. The work itself goes on. */
export function unlessAborted<T>(signal: AbortSignal, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => resolve(undefined);
    if (signal.aborted) giveUp();
    signal.addEventListener("abort", giveUp);
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", giveUp));
  });
}

export function whenAborted(signal: AbortSignal): Promise<void> {
  return unlessAborted(signal, new Promise<undefined>(() => undefined));
}
