// scripts/build-library.ts supplies these: each is the text of a bundle from engine/.
declare module "built:engine" {
  export const pieces: string[];
}

declare module "built:engine-with-listeners" {
  export const pieces: string[];
}

/** The text of the bundle from cloud/aws/. */
declare module "built:aws" {
  export const aws: { source: string };
}
