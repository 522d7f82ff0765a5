using System.Reflection.Metadata;
using System.Reflection.Metadata.Ecma335;
using System.Reflection.PortableExecutable;

namespace BuildTool;

/// <summary>
/// .NET ignores the key in a library's reference to CNTK, but the compilers do not: a program that passed a Function to such a library
/// would get error CS0012. So they are given a copy whose reference names no key. The library that is deployed is the original.
/// </summary>
internal static class CompileReferences
{
    // A row of the AssemblyRef table has a version, flags, and then indices of 2 or 4 bytes: of the key, two strings and a hash.
    private const int VersionBytes = 8;
    private const int FlagBytes = 4;
    private const int NarrowestRow = VersionBytes + FlagBytes + (4 * 2);

    /// <summary>Leaves in the folder a copy of each of the libraries that refers to CNTK, and nothing else.</summary>
    public static void Retarget(IEnumerable<string> libraries, string folder)
    {
        Array.ForEach(Directory.CreateDirectory(folder).GetFiles(), stale => stale.Delete());
        foreach (string library in libraries.Where(File.Exists))
        {
            if (KeyFields(library) is { Count: > 0 } fields)
            {
                byte[] image = File.ReadAllBytes(library);
                fields.ForEach(field => image.AsSpan(field).Clear());
                File.WriteAllBytes(Path.Combine(folder, Path.GetFileName(library)), image);
            }
        }
    }

    /// <summary>Where in the file the flags and the key of each reference to CNTK are.</summary>
    private static List<Range> KeyFields(string library)
    {
        try
        {
            using var file = new PEReader(File.OpenRead(library));
            MetadataReader metadata = file.GetMetadataReader();
            int table = file.PEHeaders.MetadataStartOffset + metadata.GetTableMetadataOffset(TableIndex.AssemblyRef);
            int rowBytes = metadata.GetTableRowSize(TableIndex.AssemblyRef);
            int wideHeaps = (rowBytes - NarrowestRow) / 4;
            bool keyIsWide = wideHeaps == 2 || (wideHeaps == 1 && metadata.GetHeapSize(HeapIndex.Blob) > metadata.GetHeapSize(HeapIndex.String));
            return
            [
                .. from handle in metadata.AssemblyReferences
                   where metadata.StringComparer.StartsWith(metadata.GetAssemblyReference(handle).Name, Forwarders.Prefix)
                   let start = table + ((MetadataTokens.GetRowNumber(handle) - 1) * rowBytes) + VersionBytes
                   select start..(start + FlagBytes + (keyIsWide ? 4 : 2)),
            ];
        }
        catch (Exception error) when (error is BadImageFormatException or InvalidOperationException)
        {
            return []; // It is no assembly, which the compiler will say.
        }
    }
}
