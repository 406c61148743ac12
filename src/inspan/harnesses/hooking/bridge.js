// Written by inspan: it passes OpenCode's events to the hook dispatcher. Version 1 calls `server`, and 2 `setup`.
import { execFile } from "node:child_process"
import { fileURLToPath } from "node:url"

const config = CONFIG
const root = config.user ? undefined : fileURLToPath(new URL("../..", import.meta.url))
const covers = (tools, tool) => tools === null || tools.includes(tool)

/** The dispatcher's verdict: `{decision, reason, input}`. */
async function dispatch(event, payload) {
  if (!covers(config.hooked[event], payload.tool_name)) return {}
  try {
    return await new Promise((resolve, reject) => {
      const options = { cwd: root, timeout: config.timeout, maxBuffer: Infinity }
      const done = (error, output) => (error ? reject(error) : resolve(output))
      const child = execFile("sh", [config.run, "opencode", event], options, done)
      child.stdin.on("error", () => {})
      child.stdin.end(JSON.stringify(payload))
    }).then(JSON.parse)
  } catch {
    const guarded = event === "PreToolUse" && covers(config.guarded, payload.tool_name)
    return guarded ? { decision: "deny", reason: config.missing } : {}
  }
}

const describe = (cwd, call, input) => ({
  cwd,
  session_id: call.sessionID,
  tool_use_id: call.callID ?? call.id,
  tool_name: call.tool,
  tool_input: input,
})

async function before(payload, canAsk) {
  const verdict = await dispatch("PreToolUse", payload)
  if (verdict.decision === "deny") throw new Error(verdict.reason)
  if (verdict.decision === "ask" && !canAsk) {
    throw new Error(`${verdict.reason}\nThis needs the user's approval: ask them to do it.`)
  }
  if (verdict.input) Object.assign(payload.tool_input, verdict.input) // OpenCode ignores a new object
  return verdict
}

const after = async (payload, output) => (await dispatch("PostToolUse", { ...payload, tool_response: output })).reason

const continued = new Set()

async function stop(cwd, session, id, keepGoing) {
  const payload = { cwd, session_id: session, tool_use_id: id, stop_hook_active: continued.delete(session) }
  const { reason } = await dispatch("Stop", payload)
  if (!reason) return
  continued.add(session)
  await keepGoing(reason)
}

export default {
  id: config.user ? "inspan-user" : "inspan",

  async server({ client, directory }) {
    return {
      "tool.execute.before": async (call, { args }) => void (await before(describe(directory, call, args), false)),
      "tool.execute.after": async (call, result) => {
        const reason = await after(describe(directory, call, call.args), result.output ?? result.content)
        if (reason && result.content) result.content.push({ type: "text", text: reason }) // an MCP tool's
        else if (reason) result.output += `\n\n${reason}`
      },
      event: async ({ event }) => {
        if (event.type !== "session.idle" || !covers(config.hooked.Stop)) return
        const path = { id: event.properties.sessionID }
        if ((await client.session.get({ path })).data?.parentID) return
        await stop(directory, path.id, event.id, (text) =>
          client.session.prompt({ path, body: { parts: [{ type: "text", text }] } }),
        )
      },
    }
  },

  async setup(context) {
    if (!context.tool?.hook) return
    const { directory } = context.location
    const verdicts = new Map()
    await context.tool.hook("execute.before", async (call) => {
      const verdict = await before(describe(directory, call, call.input), config.asking.includes(call.tool))
      if (verdict.decision) verdicts.set(call.id, verdict)
    })
    await context.permission.hook("evaluate", (request) => {
      const verdict = verdicts.get(request.source?.id)
      if (!verdict || request.effect === "deny" || (verdict.decision === "allow" && request.message)) return
      request.effect = verdict.decision
      if (verdict.decision === "ask") request.message = verdict.reason
    })
    await context.tool.hook("execute.after", async (call) => {
      verdicts.delete(call.id)
      const content = call.result?.content ?? []
      const output = call.error?.message ?? content.flatMap((part) => part.text ?? []).join("\n")
      const text = await after(describe(directory, call, call.input), output)
      if (text && call.error) call.error.message += `\n\n${text}`
      else if (text) call.result = { ...call.result, content: [...content, { type: "text", text }] }
    })
    if (!covers(config.hooked.Stop)) return
    const ended = async ({ id, data: { sessionID } }) => {
      const session = await context.session.get({ sessionID })
      if (session.parentID || (session.location?.directory ?? directory) !== directory) return
      await stop(directory, sessionID, id, (text) => context.session.prompt({ sessionID, text }))
    }
    const listen = async () => {
      for await (const event of context.event.subscribe()) {
        if (event.type === "session.execution.succeeded") ended(event).catch(console.error)
      }
    }
    listen().catch(console.error)
  },
}
