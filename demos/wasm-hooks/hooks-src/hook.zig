//! What every module needs: the event from stdin, the reply to stdout, and memory.
//! It calls WASI directly, which keeps the modules small.

const std = @import("std");
const wasi = std.os.wasi;

pub const Text = []const u8;

/// An instance serves one event, so nothing needs freeing. A usual event fits the buffer,
/// which spares it the cost of growing the memory.
pub const memory = heap.allocator();
var heap: std.heap.BufferFirstAllocator = .init(&buffer, std.heap.wasm_allocator);
var buffer: [32 * 1024]u8 = undefined;

/// Reads the event as an `Event` and hands it to `handle`. Any error fails the hook.
/// Modules call it from their own `_start`: Zig's ends in `proc_exit`, a slower way out.
pub fn run(comptime Event: type, comptime handle: fn (Event) anyerror!void) void {
    handle(read(Event) catch |err| fail("bad event or config: ", err)) catch |err| fail("", err);
}

fn read(comptime Event: type) !Event {
    var input: std.ArrayList(u8) = .empty;
    while (true) {
        try input.ensureUnusedCapacity(memory, 1024);
        const room = input.unusedCapacitySlice();
        var count: usize = undefined;
        if (wasi.fd_read(0, &.{.{ .base = room.ptr, .len = room.len }}, 1, &count) != .SUCCESS)
            return error.CannotRead;
        if (count == 0) break;
        input.items.len += count;
    }
    return std.json.parseFromSliceLeaky(Event, memory, input.items, .{ .ignore_unknown_fields = true });
}

/// Writes `value` as one line of JSON, without its null fields.
pub fn writeLine(fd: wasi.fd_t, value: anytype) !void {
    var line: std.Io.Writer.Allocating = .init(memory);
    try std.json.Stringify.value(value, .{ .emit_null_optional_fields = false }, &line.writer);
    try line.writer.writeByte('\n');
    try write(fd, line.written());
}

pub fn reply(value: anytype) !void {
    try writeLine(1, value);
}

fn write(fd: wasi.fd_t, bytes: []const u8) !void {
    var rest = bytes;
    while (rest.len > 0) {
        var count: usize = undefined;
        if (wasi.fd_write(fd, &.{.{ .base = rest.ptr, .len = rest.len }}, 1, &count) != .SUCCESS)
            return error.CannotWrite;
        rest = rest[count..];
    }
}

fn fail(what: []const u8, err: anyerror) noreturn {
    for ([_][]const u8{ what, @errorName(err), "\n" }) |part| write(2, part) catch {};
    wasi.proc_exit(1);
}

/// A hook's `config`. A misspelt key fails the hook, instead of being ignored.
pub fn Config(comptime Keys: type) type {
    return struct {
        keys: Keys = .{},

        pub fn jsonParse(allocator: std.mem.Allocator, source: anytype, options: std.json.ParseOptions) !@This() {
            var strict = options;
            strict.ignore_unknown_fields = false;
            return .{ .keys = try std.json.innerParse(Keys, allocator, source, strict) };
        }
    };
}
