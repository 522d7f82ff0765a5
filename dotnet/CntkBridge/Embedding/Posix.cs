using System.ComponentModel;
using System.Runtime.InteropServices;
using System.Text;

namespace CNTK.Bridge;

/// <summary>The calls on files and users that netstandard2.0 lacks, for Linux and macOS.</summary>
internal static class Posix
{
    public const int GroupWrite = 0b000_010_000;
    public const int OthersWrite = 0b000_000_010;

    private const int OwnerOnly = 0b111_000_000;
    private const int NoSuchFile = 2;
    private const int NotAFolder = 20;

    private static readonly bool IsLinux = RuntimeInformation.IsOSPlatform(OSPlatform.Linux);

    public static uint User => geteuid();

    /// <summary>A link is described, not followed. Null if there is no such file.</summary>
    public static Status? StatusOf(string path)
    {
        const int WorkingDirectory = -100, NoFollow = 0x100, TypeModeAndOwners = 0x1b;

        // Unlike stat, statx has one layout on every processor.
        byte[] name = CString(path);
        byte[] fields = new byte[256];
        int result = IsLinux ? statx(WorkingDirectory, name, NoFollow, TypeModeAndOwners, fields)
            : RuntimeInformation.ProcessArchitecture == Architecture.X64 ? LstatOfIntelMac(name, fields)
            : lstat(name, fields);
        if (result != 0)
        {
            int error = Marshal.GetLastWin32Error();
            return error is NoSuchFile or NotAFolder ? null : throw new Win32Exception(error);
        }

        // The byte offsets of these fields in struct statx, or in macOS's struct stat.
        (int mode, int owner, int group) = IsLinux ? (28, 20, 24) : (4, 16, 20);
        return new Status(BitConverter.ToUInt16(fields, mode), BitConverter.ToUInt32(fields, owner), BitConverter.ToUInt32(fields, group));
    }

    public static string TargetOf(string link)
    {
        byte[] target = new byte[4096];
        int length = (int)readlink(CString(link), target, target.Length);
        return length < 0 ? throw new Win32Exception() : Encoding.UTF8.GetString(target, 0, length);
    }

    /// <summary>With an access control list, a mode's bits for the group also stand for other users.</summary>
    public static bool HasAcl(string path) => IsLinux && lgetxattr(CString(path), CString("system.posix_acl_access"), IntPtr.Zero, 0) > 0;

    /// <summary>Whether it is the group that many systems make for one user, whose files it may then write by default.</summary>
    public static bool IsPrivateGroup(uint group)
    {
        IntPtr account = getpwuid(User);
        IntPtr entry = getgrgid(group);
        if (group != getegid() || account == IntPtr.Zero || entry == IntPtr.Zero)
        {
            return false;
        }

        // Both records begin with a name. A group's fourth word points to its list of further members.
        string name = Marshal.PtrToStringAnsi(Marshal.ReadIntPtr(account));
        IntPtr members = Marshal.ReadIntPtr(entry, 3 * IntPtr.Size);
        for (int at = 0; Marshal.ReadIntPtr(members, at) != IntPtr.Zero; at += IntPtr.Size)
        {
            if (Marshal.PtrToStringAnsi(Marshal.ReadIntPtr(members, at)) != name)
            {
                return false;
            }
        }

        return Marshal.PtrToStringAnsi(Marshal.ReadIntPtr(entry)) == name;
    }

    /// <summary>Makes what is missing of a path, for this user alone. A failure shows when the folder is used.</summary>
    public static void CreatePrivateFolder(string path)
    {
        if (!Directory.Exists(path))
        {
            CreatePrivateFolder(Path.GetDirectoryName(path));
            _ = mkdir(CString(path), OwnerOnly);
        }
    }

    public static bool IsExecutable(string path) => access(CString(path), 1) == 0;

    /// <summary>For native code, which does not see .NET's copy of the environment.</summary>
    public static void SetVariable(string name, string value) => _ = setenv(CString(name), CString(value), 1);

    public static byte[] CString(string text) => Encoding.UTF8.GetBytes(text + "\0");

    [DllImport("libc", SetLastError = true)]
    private static extern int statx(int folder, byte[] path, int flags, uint mask, [Out] byte[] fields);

    [DllImport("libc", SetLastError = true)]
    private static extern int lstat(byte[] path, [Out] byte[] fields);

    [DllImport("libc", EntryPoint = "lstat$INODE64", SetLastError = true)]
    private static extern int LstatOfIntelMac(byte[] path, [Out] byte[] fields);

    [DllImport("libc", SetLastError = true)]
    private static extern nint readlink(byte[] path, [Out] byte[] target, nint size);

    [DllImport("libc")]
    private static extern nint lgetxattr(byte[] path, byte[] name, IntPtr value, nint size);

    [DllImport("libc")]
    private static extern int mkdir(byte[] path, int mode);

    [DllImport("libc")]
    private static extern int access(byte[] path, int mode);

    [DllImport("libc")]
    private static extern int setenv(byte[] name, byte[] value, int overwrite);

    [DllImport("libc")]
    private static extern uint geteuid();

    [DllImport("libc")]
    private static extern uint getegid();

    [DllImport("libc")]
    private static extern IntPtr getpwuid(uint user);

    [DllImport("libc")]
    private static extern IntPtr getgrgid(uint group);

    internal sealed class Status(int mode, uint owner, uint group)
    {
        public int Mode { get; } = mode;

        public uint Owner { get; } = owner;

        public uint Group { get; } = group;

        public bool IsLink => (Mode & 0xf000) == 0xa000;

        /// <summary>In such a folder, as in /tmp, only its owner can replace an entry.</summary>
        public bool IsSticky => (Mode & 0x200) != 0;
    }
}
