using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using Python.Runtime;

namespace Checks;

/// <summary>What tests/dotnet/hosted calls, with Python as the host.</summary>
public static class Hosted
{
    private static readonly Dictionary<string, MemberInfo> Members = Signatures.Declared(typeof(CNTKLib).Assembly);

    public static Function AddOne(Variable x, DeviceDescriptor device) => x + Constant.Scalar(x.DataType, 1, device);

    public static DataType Other(DataType type) => type == DataType.Float ? DataType.Double : DataType.Float;

    public static void Zero(Variable parameter) => ((Parameter)parameter).Value().SetValue(0f);

    public static void Release(Function function) => function.Dispose();

    /// <summary>Evaluates on a batch of ones, and disposes of nothing.</summary>
    public static float SumOfOutputs(Function function, int samples, DeviceDescriptor device)
    {
        Variable x = function.Arguments[0];
        Value ones = Value.CreateBatch(x.Shape, Enumerable.Repeat(1f, samples * x.Shape.TotalSize).ToList(), device);
        return Numbers<float>(Evaluate(function, x, ones, device), function).Sum();
    }

    /// <summary>
    /// Calls one overload, with double for a type argument, or reads or writes a property.
    /// Returns the result and the arguments as the call left them.
    /// </summary>
    public static PyObject Call(string key, PyObject self, PyList arguments)
    {
        using Py.GILState gil = Py.GIL();
        MethodBase callee = Members[key] switch
        {
            PropertyInfo property => arguments.Length() > property.GetIndexParameters().Length ? property.SetMethod! : property.GetMethod!,
            MethodInfo { IsGenericMethod: true } generic => generic.MakeGenericMethod(typeof(double)),
            var member => (MethodBase)member,
        };
        object?[] given = [.. callee.GetParameters().Select(p => p.IsOut ? null : Managed(arguments[p.Position], p.ParameterType))];
        object? result = callee is ConstructorInfo constructor
            ? constructor.Invoke(BindingFlags.DoNotWrapExceptions, null, given, null)
            : callee.Invoke(Managed(self, callee.DeclaringType!), BindingFlags.DoNotWrapExceptions, null, given, null);
        return Plain((result, given));
    }

    private static void Nothing()
    {
    }

    /// <summary>The same as descend in examples.py.</summary>
    private static Function Descend(Parameter parameter, Variable step) => CNTKLib.Assign(parameter, CNTKLib.Minus(parameter, step));

    private static object? Managed(PyObject value, Type type)
    {
        if (value.IsNone() || type.IsValueType || type == typeof(string) || type.IsSubclassOf(typeof(CNTK.Bridge.PythonObject)))
        {
            return value.IsNone() ? null : value.AsManagedObject(type);
        }

        if (type == typeof(Action))
        {
            return (Action)Nothing;
        }

        if (type == typeof(Func<Parameter, Variable, Function>))
        {
            return (Func<Parameter, Variable, Function>)Descend;
        }

        if (type == typeof(Func<Parameter, Variable, Variable, Function>))
        {
            return (Parameter parameter, Variable gradient, Variable rate) => Descend(parameter, CNTKLib.ElementTimes(rate, gradient));
        }

        Type[] parts = type.IsArray ? [type.GetElementType()!] : (type.IsGenericType ? type : type.BaseType!).GenericTypeArguments;
        if (value.HasAttr("keys"))
        {
            object map = Activator.CreateInstance(type.IsInterface ? typeof(Dictionary<,>).MakeGenericType(parts) : type)!;
            MethodInfo add = map.GetType().GetMethod("Add", parts)!;
            foreach (PyObject key in new PyIterable(value))
            {
                add.Invoke(map, [Managed(key, parts[0]), Managed(value[key], parts[1])]);
            }

            return map;
        }

        if (!type.IsAssignableTo(typeof(IEnumerable)))
        {
            return Activator.CreateInstance(type, Managed(value[0], parts[0]), Managed(value[1], parts[1]));
        }

        var elements = Array.CreateInstance(parts[^1], value.Length());
        for (int i = 0; i < elements.Length; i++)
        {
            elements.SetValue(Managed(value[i], parts[^1]), i);
        }

        return type.IsInstanceOfType(elements) ? elements : Activator.CreateInstance(type, [elements]);
    }

    private static PyObject Plain(object? value) => value switch
    {
        null or string or CNTK.Bridge.PythonObject => value.ToPython(),
        ITuple tuple => Plain(Enumerable.Range(0, tuple.Length).Select(i => tuple[i])),
        IEnumerable elements => new PyList([.. elements.Cast<object>().Select(Plain)]),
        _ when value.GetType().GetProperty("Key") is not null => Plain(Parts(value, "Key", "Value")),
        _ when value.GetType().GetProperty("first") is not null => Plain(Parts(value, "first", "second")),
        _ => value.ToPython(),
    };

    private static IEnumerable<object?> Parts(object value, params string[] names) =>
        names.Select(name => value.GetType().GetProperty(name)!.GetValue(value));
}
