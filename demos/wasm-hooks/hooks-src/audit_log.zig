//! A hook for tool calls and relays: appends one line per event to logs/hooks-audit.jsonl.
//! Outputs, file contents, questions and answers stay out of the log.

const std = @import("std");
const wasi = std.os.wasi;
const hook = @import("hook.zig");
const secrets = @import("secrets.zig");
const Text = hook.Text;

/// A tool's argument, kept if it is a string: other tools may use the same names for anything.
const Argument = struct {
    text: ?Text = null,

    pub fn jsonParse(allocator: std.mem.Allocator, source: anytype, options: std.json.ParseOptions) !Argument {
        if (try source.peekNextTokenType() == .string)
            return .{ .text = try std.json.innerParse(Text, allocator, source, options) };
        try source.skipValue();
        return .{};
    }
};

/// A number, copied as it was written.
const Number = struct {
    digits: Text,

    pub fn jsonParse(allocator: std.mem.Allocator, source: anytype, _: std.json.ParseOptions) !Number {
        return switch (try source.nextAlloc(allocator, .alloc_always)) {
            .allocated_number => |digits| .{ .digits = digits },
            else => error.UnexpectedToken,
        };
    }

    pub fn jsonStringify(number: Number, json: anytype) !void {
        try json.print("{s}", .{number.digits});
    }
};

const Event = struct {
    event: Text,
    sessionId: Text,
    agent: Text,
    tool: struct { name: ?Text = null, input: struct { command: Argument = .{}, path: Argument = .{} } = .{} } = .{},
    ask: struct { agent: ?Text = null, via: ?Text = null } = .{},
    @"error": ?Text = null,
    durationMs: ?Number = null,
    config: secrets.Config = .{},
};

pub export fn _start() void {
    hook.run(Event, record);
}

fn record(event: Event) !void {
    var now: wasi.timestamp_t = undefined;
    if (wasi.clock_time_get(.REALTIME, 1, &now) != .SUCCESS) return error.NoClock;
    try hook.writeLine(try openLog(), .{
        .time = now / std.time.ns_per_s,
        .event = event.event,
        .sessionId = event.sessionId,
        .agent = event.agent,
        .tool = event.tool.name,
        .command = if (event.tool.input.command.text) |command| try secrets.mask(command, event.config) else null,
        .path = event.tool.input.path.text,
        .callee = event.ask.agent,
        .via = event.ask.via,
        .@"error" = event.@"error",
        .durationMs = event.durationMs,
    });
}

fn openLog() !wasi.fd_t {
    const name = "hooks-audit.jsonl";
    var log: wasi.fd_t = undefined;
    const status = wasi.path_open(try grantedFolder("/logs"), .{}, name, name.len, .{ .CREAT = true }, .{ .FD_WRITE = true }, .{}, .{ .APPEND = true }, &log);
    return if (status == .SUCCESS) log else error.CannotOpenTheLog;
}

/// Granted folders are open already, on the descriptors that follow stderr.
fn grantedFolder(comptime wanted: Text) !wasi.fd_t {
    var fd: wasi.fd_t = 3;
    var stat: wasi.prestat_t = undefined;
    while (wasi.fd_prestat_get(fd, &stat) == .SUCCESS) : (fd += 1) {
        var name: [wanted.len]u8 = undefined;
        if (stat.u.dir.pr_name_len != name.len) continue;
        if (wasi.fd_prestat_dir_name(fd, &name, name.len) == .SUCCESS and std.mem.eql(u8, &name, wanted)) return fd;
    }
    return error.LogsFolderNotGranted;
}
