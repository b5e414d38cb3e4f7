/** Change this line in a pull request: the stack that imports it gets a preview. */
export const greeting: string = "Hello from Stackturn";
