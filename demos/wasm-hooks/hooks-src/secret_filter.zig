//! postToolCall and preAsk hook: replaces tokens and passwords with [masked].

const std = @import("std");
const hook = @import("hook.zig");
const secrets = @import("secrets.zig");
const Text = hook.Text;

const Event = struct {
    output: Text = "",
    ask: struct { prompt: Text = "", transcript: Text = "" } = .{},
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

fn changed(text: Text, config: secrets.Config) !?Text {
    const masked = try secrets.mask(text, config);
    return if (std.mem.eql(u8, masked, text)) null else masked;
}
