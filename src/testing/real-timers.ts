// Taken before a test can put fakes in their place. The build has the whole of tsagent/testing use these.
export const { setTimeout, clearTimeout, setImmediate, queueMicrotask } = globalThis;
