//! postToolCall and preAsk hook: replaces keys, tokens and passwords with [masked].

const hook = @import("hook.zig");
const secrets = @import("secrets.zig");
const t = @import("text.zig");

const Event = struct {
    output: t.Text = "",
    ask: struct { prompt: t.Text = "", transcript: t.Text = "" } = .{},
    config: secrets.Config = .{},
};

pub export fn _start() void {
    hook.run(Event, filter);
}

fn filter(event: Event) !void {
    const reply = .{
        .output = try changed(event.output, event.config),
        .prompt = try changed(event.ask.prompt, event.config),
        .transcript = try changed(event.ask.transcript, event.config),
    };
    if (reply.output != null or reply.prompt != null or reply.transcript != null) try hook.reply(reply);
}

fn changed(text: t.Text, config: secrets.Config) !?t.Text {
    const masked = try secrets.mask(text, config);
    return if (t.is(masked, text)) null else masked;
}
