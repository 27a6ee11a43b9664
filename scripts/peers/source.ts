export interface Release {
  program: string;
  version: string;
}

/** Somewhere to get a program from. */
export interface Source {
  name: string;
  /** Creates `prefix`, with the program at `bin/<program>` in it. The folder above it is scratch space. */
  install(release: Release, prefix: string): Promise<void>;
}
