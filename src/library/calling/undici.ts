// Node's `fetch` is undici's, and hands each request, and each redirect, to a dispatcher. This file has the little
// of that interface that we use. undici 8, in Node 26, renamed the handler's methods.

export interface DispatchOptions {
  origin: string;
  method: string;
  headers: Record<string, string>;
  body: AsyncIterable<Uint8Array> | null;
  /** The name that TLS asks for and verifies. */
  servername?: string;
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
  onConnect(abort: Abort, ...rest: unknown[]): void;
  onHeaders(status: number, ...rest: unknown[]): boolean;
  onComplete(...rest: unknown[]): void;
  onError(error: unknown): void;
}

interface NewHandler {
  onRequestStart(controller: Controller, ...rest: unknown[]): void;
  onResponseStart(controller: Controller, status: number, ...rest: unknown[]): void;
  onResponseEnd(...rest: unknown[]): void;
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
  const globals = globalThis as Record<symbol, Dispatcher | undefined>;
  const current = isNew(handler) ? globals[Symbol.for("undici.globalDispatcher.2")] : undefined;
  return current ?? globals[Symbol.for("undici.globalDispatcher.1")]!;
}

export function fail(handler: Handler, error: unknown): void {
  if (isNew(handler)) handler.onResponseError(undefined, error);
  else handler.onError(error);
}

/** The methods of `fetch` keep their state on `this`, so each attempt's copy has its own. */
export function intercept(handler: Handler, interceptor: Interceptor): Handler {
  return isNew(handler) ? interceptNew(handler, interceptor) : interceptOld(handler, interceptor);
}

function interceptOld(handler: OldHandler, interceptor: Interceptor): OldHandler {
  let isAborted = false;
  let abort: Abort;
  return {
    ...handler,
    onConnect(abortRequest, ...rest) {
      abort = (reason) => {
        isAborted = true;
        abortRequest(reason);
      };
      if (interceptor.sending()) handler.onConnect.call(this, abort, ...rest);
      else abort();
    },
    onHeaders(status, ...rest) {
      if (interceptor.responded(status)) return handler.onHeaders.call(this, status, ...rest);
      abort();
      return false;
    },
    onComplete(...rest) {
      interceptor.completed();
      if (!isAborted) handler.onComplete.call(this, ...rest);
    },
    onError(error) {
      if (interceptor.failed(error, isAborted)) handler.onError.call(this, error);
    },
  };
}

function interceptNew(handler: NewHandler, interceptor: Interceptor): NewHandler {
  return {
    ...handler,
    onRequestStart(controller, ...rest) {
      if (interceptor.sending()) handler.onRequestStart.call(this, controller, ...rest);
      else controller.abort();
    },
    onResponseStart(controller, status, ...rest) {
      if (interceptor.responded(status)) handler.onResponseStart.call(this, controller, status, ...rest);
      else controller.abort();
    },
    onResponseEnd(...rest) {
      interceptor.completed();
      handler.onResponseEnd.call(this, ...rest);
    },
    onResponseError(controller, error) {
      if (interceptor.failed(error, controller?.aborted ?? false))
        handler.onResponseError.call(this, controller, error);
    },
  };
}
