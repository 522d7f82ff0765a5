using System.Reflection;

namespace Checks;

/// <summary>Describes an assembly's public members as the API table spells them, without virtual and override.</summary>
internal static class Signatures
{
    private const BindingFlags Visible = BindingFlags.Public | BindingFlags.Instance | BindingFlags.Static | BindingFlags.FlattenHierarchy;

    private static readonly Dictionary<string, string> Keywords = new()
    {
        ["Void"] = "void", ["Object"] = "object", ["String"] = "string", ["Boolean"] = "bool", ["Char"] = "char",
        ["Byte"] = "byte", ["Int32"] = "int", ["UInt32"] = "uint", ["Int64"] = "long", ["UInt64"] = "ulong",
        ["Single"] = "float", ["Double"] = "double", ["op_Addition"] = "operator +", ["op_Multiply"] = "operator *",
    };

    /// <summary>Lines of type, relation (supertype, declared, inherited or virtual) and signature.</summary>
    public static IEnumerable<string> Of(Assembly assembly) =>
        from type in assembly.GetExportedTypes()
        where !type.IsAbstract && !type.IsGenericType
        from line in Supertypes(type).Concat(Members(type))
        select $"{Name(type)}\t{line}";

    /// <summary>The members by their type and signature, with a tab between.</summary>
    public static Dictionary<string, MemberInfo> Declared(Assembly assembly) => (
        from type in assembly.GetExportedTypes()
        from member in type.GetMembers(Visible | BindingFlags.DeclaredOnly)
        let signature = Describe(member)
        where signature is not null
        select ($"{Name(type)}\t{signature}", member)).ToDictionary();

    private static IEnumerable<string> Supertypes(Type type) =>
        type.GetInterfaces().Append(type.BaseType!).Select(supertype => $"supertype\t{Name(supertype)}");

    private static IEnumerable<string> Members(Type type) =>
        from member in type.GetMembers(Visible)
        let signature = Describe(member)
        where signature is not null
        from relation in Relations(type, member)
        select $"{relation}\t{signature}";

    private static string[] Relations(Type type, MemberInfo member) =>
        [member.DeclaringType == type ? "declared" : "inherited", .. member is MethodInfo { IsVirtual: true, IsFinal: false } ? ["virtual"] : Array.Empty<string>()];

    private static string? Describe(MemberInfo member) => member switch
    {
        ConstructorInfo constructor => $"{member.DeclaringType!.Name}({Parameters(constructor.GetParameters())})",
        MethodInfo { Name: "op_Implicit" } method =>
            $"static implicit operator {Name(method.ReturnType)}({Parameters(method.GetParameters())})",
        MethodInfo method when !method.IsSpecialName || Keywords.ContainsKey(method.Name) =>
            $"{(method.IsDefined(typeof(ObsoleteAttribute)) ? "[Obsolete] " : "")}{Static(method)}{Name(method.ReturnType)} "
            + $"{Keywords.GetValueOrDefault(method.Name, method.Name)}{(method.IsGenericMethod ? "<T>" : "")}({Parameters(method.GetParameters())})",
        PropertyInfo property =>
            $"{Static(property.GetMethod!)}{Name(property.PropertyType)} "
            + (property.GetIndexParameters() is { Length: > 0 } index ? $"this[{Parameters(index)}]" : property.Name)
            + (property.CanWrite ? " { get; set; }" : " { get; }"),
        FieldInfo { IsLiteral: true } field => $"{field.Name} = {field.GetRawConstantValue()}",
        FieldInfo { IsStatic: true, IsInitOnly: true } field => $"static readonly {Name(field.FieldType)} {field.Name}",
        _ => null,
    };

    private static string Static(MethodInfo method) => method.IsStatic ? "static " : "";

    private static string Parameters(ParameterInfo[] parameters) => string.Join(", ", parameters.Select(parameter =>
        $"{(parameter.IsOut ? "out " : "")}{Name(parameter.ParameterType)} {parameter.Name}"
        + (parameter.HasDefaultValue ? $" = {Literal(parameter.DefaultValue)}" : "")));

    private static string Literal(object? value) => value switch
    {
        null => "null",
        bool truth => truth ? "true" : "false",
        string text => $"\"{text}\"",
        Enum member => $"{Name(member.GetType())}.{member}",
        ulong.MaxValue => "ulong.MaxValue",
        _ => $"{value}",
    };

    private static string Name(Type type) => type switch
    {
        { IsByRef: true } => Name(type.GetElementType()!),
        { IsArray: true } => $"{Name(type.GetElementType()!)}[]",
        { IsGenericType: true } => $"{type.Name.Split('`')[0]}<{string.Join(", ", type.GetGenericArguments().Select(Name))}>",
        { IsNested: true, IsGenericParameter: false } => $"{Name(type.DeclaringType!)}.{type.Name}",
        { Namespace: "System" } => Keywords.GetValueOrDefault(type.Name, type.Name),
        _ => type.Name,
    };
}
