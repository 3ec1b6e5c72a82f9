// Prints a stream's offsets and bodies as lines of JSON, up to the body "end".
const rabbit = require("rabbitmq-stream-js-client")

async function main() {
  const url = new URL(process.env.RUNNEL_URL)
  const client = await rabbit.connect({
    hostname: url.hostname,
    port: Number(url.port),
    username: decodeURIComponent(url.username),
    password: decodeURIComponent(url.password),
    vhost: decodeURIComponent(url.pathname.slice(1)) || "/",
  })
  await client.declareConsumer({ stream: process.argv[2], offset: rabbit.Offset.first() }, (message) => {
    const body = message.content.toString()
    const line = JSON.stringify({ offset: Number(message.offset), body: message.content.toString("base64") })
    process.stdout.write(line + "\n", () => body === "end" && process.exit(0))
  })
}

main()
