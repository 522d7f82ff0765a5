// Passes CNTK's objects among its own code and three libraries that were compiled against CNTK.
using System;
using System.Reflection;
using System.Runtime.CompilerServices;
using CNTK;

Function model = FromFile.Layers.Scale(Variable.InputVariable(new[] { 1 }, DataType.Float), 3);
Console.WriteLine(Earlier.Layers.Run(FromPackage.Layers.Scale(model, 7), 2));

// Compiling a method resolves each member that it refers to.
MethodInfo[] methods = typeof(EveryMember).GetMethods(BindingFlags.Public | BindingFlags.Static);
foreach (MethodInfo method in methods)
{
    try
    {
        RuntimeHelpers.PrepareMethod(method.MethodHandle);
    }
    catch (Exception error) when (error is MissingMemberException or TypeLoadException)
    {
        Console.WriteLine(error.Message);
    }
}

Console.WriteLine(methods.Length);
