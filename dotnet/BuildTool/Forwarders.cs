using System.Reflection;
using System.Reflection.Metadata;
using System.Reflection.Metadata.Ecma335;
using System.Reflection.PortableExecutable;

namespace BuildTool;

/// <summary>Assemblies with the names of CNTK's, which hold nothing but a type forwarder to CntkBridge for each type.</summary>
internal static class Forwarders
{
    public const string Prefix = "Cntk.Core.Managed-";

    private const TypeAttributes IsForwarder = (TypeAttributes)0x00200000;

    private static readonly string[] Releases = ["2.0", "2.1", "2.2", "2.3", "2.3.1", "2.4", "2.5", "2.5.1", "2.6", "2.7"];

    // .NET accepts a higher version than a library asks for. Above CNTK's last, it also wins if a package brings CNTK's own assembly.
    private static readonly Version Version = new(3, 0, 0, 0);

    public static void Write(string folder)
    {
        Directory.CreateDirectory(folder);
        foreach (string name in Releases.Select(release => Prefix + release))
        {
            File.WriteAllBytes(Path.Combine(folder, $"{name}.dll"), Image(name, typeof(CNTK.CNTKLib).Assembly));
        }
    }

    private static byte[] Image(string name, Assembly target)
    {
        var metadata = new MetadataBuilder();
        StringHandle Text(string text) => metadata.GetOrAddString(text);

        void Forward(Type type, EntityHandle scope)
        {
            ExportedTypeHandle exported = type.IsNested
                ? metadata.AddExportedType(default, default, Text(type.Name), scope, 0)
                : metadata.AddExportedType(IsForwarder, Text(type.Namespace!), Text(type.Name), scope, 0);
            foreach (Type nested in type.GetNestedTypes())
            {
                Forward(nested, exported);
            }
        }

        metadata.AddModule(0, Text($"{name}.dll"), metadata.GetOrAddGuid(Guid.NewGuid()), default, default);
        metadata.AddAssembly(Text(name), Version, default, default, default, AssemblyHashAlgorithm.Sha1);
        metadata.AddTypeDefinition(
            default, default, Text("<Module>"), default, MetadataTokens.FieldDefinitionHandle(1), MetadataTokens.MethodDefinitionHandle(1));
        AssemblyName identity = target.GetName();
        BlobHandle token = metadata.GetOrAddBlob(identity.GetPublicKeyToken()!);
        AssemblyReferenceHandle reference = metadata.AddAssemblyReference(Text(identity.Name!), identity.Version!, default, token, default, default);
        foreach (Type type in target.GetExportedTypes().Where(type => type.Namespace == "CNTK" && !type.IsNested))
        {
            Forward(type, reference);
        }

        var image = new BlobBuilder();
        new ManagedPEBuilder(PEHeaderBuilder.CreateLibraryHeader(), new MetadataRootBuilder(metadata), new BlobBuilder()).Serialize(image);
        return image.ToArray();
    }
}
