using System.Collections.Concurrent;

namespace CNTK.Bridge;

/// <summary>Immutable objects that programs ask for again for each sample. Python makes each once, and callers get wrappers of their own.</summary>
internal static class Interned
{
    private const int MaxShapes = 4096;

    private static readonly ConcurrentDictionary<int[], NDShape> Shapes = new(new SameElements());
    private static DeviceDescriptor? cpu;

    private static DeviceDescriptor Cpu => cpu ??= Interpreter.Get<DeviceDescriptor>(typeof(DeviceDescriptor), "CPUDevice");

    public static DeviceDescriptor CpuDevice() => Share(Cpu);

    public static bool IsCpu(DeviceDescriptor device) => !device.IsDisposed && device.Handle.IsOn(Cpu.Handle);

    public static NDShape Shape(IEnumerable<int> dimensions)
    {
        int[] key = Argument.NotNull(dimensions, nameof(dimensions)) as int[] ?? [.. dimensions];
        if (!Shapes.TryGetValue(key, out NDShape shape))
        {
            key = [.. key]; // the caller may change its array
            shape = Interpreter.Call<NDShape>("cntk_bridge.NDShape.CreateNDShape", Argument.Of(key, nameof(dimensions)));
            if (Shapes.Count >= MaxShapes)
            {
                Shapes.Clear();
            }

            Shapes[key] = shape;
        }

        return Share(shape);
    }

    /// <summary>Another wrapper of the same object, which stays valid when the first is disposed.</summary>
    public static T Share<T>(T wrapper)
        where T : PythonObject => (T)((IElement)wrapper).Share();

    private sealed class SameElements : IEqualityComparer<int[]>
    {
        public bool Equals(int[] x, int[] y) => x.SequenceEqual(y);

        public int GetHashCode(int[] obj)
        {
            int hash = obj.Length;
            foreach (int number in obj)
            {
                hash = unchecked((hash * 1_000_003) + number);
            }

            return hash;
        }
    }
}
