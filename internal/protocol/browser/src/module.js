// The entry for apps that set Action Cable's adapters.WebSocket themselves.
export { ResumingWebSocket } from "./socket.js";
