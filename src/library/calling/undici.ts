// Node's `fetch` is undici's, and hands each request, and each redirect, to a dispatcher. This file has the little
// of that interface that we use. undici 8, in Node 26, renamed the handler's methods.

export interface DispatchOptions {
  origin: string;
  method: string;
  headers: Record<string, string>;
  body: AsyncIterable<Uint8Array> | null;
  /** The name that TLS asks for and verifies. */
  servername?: string;
  /** Read by undici 8, which is the first to offer HTTP/2 unasked. */
  allowH2?: boolean;
}

export interface Dispatcher {
  dispatch(options: DispatchOptions, handler: Handler): boolean;
}

type Abort = (reason?: unknown) => void;

interface Controller {
  readonly aborted: boolean;
  abort: Abort;
}

interface OldHandler {
  onConnect(abort: Abort): void;
  onResponseStarted?(): void;
  onHeaders(status: number, headers: unknown, resume: unknown, statusText: string): boolean;
  onData(chunk: Uint8Array): boolean;
  onComplete(trailers: unknown): void;
  onError(error: unknown): void;
}

interface NewHandler {
  onRequestStart(controller: Controller, context: unknown): void;
  onResponseStarted?(): void;
  onResponseStart(controller: Controller, status: number, headers: unknown, statusText: string): void;
  onResponseData(controller: Controller, chunk: Uint8Array): void;
  onResponseEnd(controller: Controller, trailers: unknown): void;
  onResponseError(controller: Controller | undefined, error: unknown): void;
}

export type Handler = OldHandler | NewHandler;

/** Hears of each step before `fetch` does. Where it returns false, `fetch` does not hear and the request ends. */
export interface Interceptor {
  /** There is a connection, and the request is about to be written. */
  sending(): boolean;
  responded(status: number): boolean;
  completed(): void;
  /** `isAborted`: the request was ended from our side. */
  failed(error: unknown, isAborted: boolean): boolean;
}

const isNew = (handler: Handler): handler is NewHandler => "onRequestStart" in handler;

/** The dispatcher that `fetch` would have used, with whatever the application has set on it. */
export function globalDispatcher(handler: Handler): Dispatcher {
  const findIn = (realm: object): Dispatcher | undefined => {
    const globals = realm as Record<symbol, Dispatcher | undefined>;
    const current = isNew(handler) ? globals[Symbol.for("undici.globalDispatcher.2")] : undefined;
    return current ?? globals[Symbol.for("undici.globalDispatcher.1")];
  };
  // Jest runs us in a context of its own, and `fetch` comes from the main one.
  return findIn(globalThis) ?? findIn(process.getBuiltinModule("node:vm").runInThisContext("globalThis"))!;
}

export function fail(handler: Handler, error: unknown): void {
  if (isNew(handler)) handler.onResponseError(undefined, error);
  else handler.onError(error);
}

export function intercept(handler: Handler, interceptor: Interceptor): Handler {
  return isNew(handler) ? new NewRelay(handler, interceptor) : new OldRelay(handler, interceptor);
}

class OldRelay implements OldHandler {
  #isAborted = false;
  #abortRequest: Abort | undefined;

  constructor(
    private readonly handler: OldHandler,
    private readonly interceptor: Interceptor,
  ) {}

  onConnect(abortRequest: Abort): void {
    this.#abortRequest = abortRequest;
    if (this.interceptor.sending()) this.handler.onConnect((reason) => this.#abort(reason));
    else this.#abort();
  }

  onResponseStarted(): void {
    this.handler.onResponseStarted?.();
  }

  onHeaders(status: number, headers: unknown, resume: unknown, statusText: string): boolean {
    if (this.interceptor.responded(status))
      return this.handler.onHeaders(status, headers, resume, statusText);
    this.#abort();
    return false;
  }

  onData(chunk: Uint8Array): boolean {
    return !this.#isAborted && this.handler.onData(chunk);
  }

  onComplete(trailers: unknown): void {
    this.interceptor.completed();
    if (!this.#isAborted) this.handler.onComplete(trailers);
  }

  onError(error: unknown): void {
    if (this.interceptor.failed(error, this.#isAborted)) this.handler.onError(error);
  }

  #abort(reason?: unknown): void {
    this.#isAborted = true;
    this.#abortRequest?.(reason);
  }
}

class NewRelay implements NewHandler {
  constructor(
    private readonly handler: NewHandler,
    private readonly interceptor: Interceptor,
  ) {}

  onRequestStart(controller: Controller, context: unknown): void {
    if (this.interceptor.sending()) this.handler.onRequestStart(controller, context);
    else controller.abort();
  }

  onResponseStarted(): void {
    this.handler.onResponseStarted?.();
  }

  onResponseStart(controller: Controller, status: number, headers: unknown, statusText: string): void {
    if (this.interceptor.responded(status))
      this.handler.onResponseStart(controller, status, headers, statusText);
    else controller.abort();
  }

  onResponseData(controller: Controller, chunk: Uint8Array): void {
    if (!controller.aborted) this.handler.onResponseData(controller, chunk);
  }

  onResponseEnd(controller: Controller, trailers: unknown): void {
    this.interceptor.completed();
    if (!controller.aborted) this.handler.onResponseEnd(controller, trailers);
  }

  onResponseError(controller: Controller | undefined, error: unknown): void {
    if (this.interceptor.failed(error, controller?.aborted ?? false))
      this.handler.onResponseError(controller, error);
  }
}
