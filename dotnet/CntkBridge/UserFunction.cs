using System.Runtime.ExceptionServices;
using System.Runtime.InteropServices;

namespace CNTK.Bridge;

/// <summary>Lets models that have user functions be loaded.</summary>
public static class UserFunction
{
    [UnmanagedFunctionPointer(CallingConvention.Cdecl)]
    internal unsafe delegate int Pass(long* table);

    /// <summary>Lets <c>Function.Load</c> read models that have a user function. A later factory replaces an earlier one.</summary>
    /// <typeparam name="T">The function's element type.</typeparam>
    /// <param name="opName">The function's <see cref="UserFunction{T}.OpName"/>.</param>
    /// <param name="factory">Makes the function from what its <see cref="UserFunction{T}.Serialize"/> returned.</param>
    public static void Register<T>(string opName, Func<CNTKDictionary, UserFunction<T>> factory)
        where T : unmanaged
    {
        Argument.NotNull(factory, nameof(factory));
        Interpreter.Call(
            "cntk_bridge.interop.register_user_function",
            Argument.NotNull(opName, nameof(opName)),
            Interpreter.Callable((CNTKDictionary state) => factory(state)?.Members()));
    }
}

/// <summary>An operation whose forward and backward passes are your own code. Derive from it, and call <see cref="Apply"/>.</summary>
/// <remarks>
/// The compiled step pauses for each call, and the operations around it are fused as usual. An exception reaches the
/// caller of the step, which then has changed nothing.
/// </remarks>
/// <typeparam name="T">The element type of its inputs and outputs: float or double.</typeparam>
public abstract class UserFunction<T>
    where T : unmanaged
{
    // An exception cannot cross native code, so it waits here until Python asks for it.
    [ThreadStatic]
    private static ExceptionDispatchInfo? failure;

    /// <summary>The name under which it is saved and registered. By default it is the name of the class.</summary>
    public virtual string OpName => GetType().Name.Split('`')[0];

    /// <summary>Whether the buffers to be written start as zeros. If it writes all their elements, false saves time.</summary>
    public virtual bool NeedsZeros => true;

    /// <summary>The shape of each output. By default there is one, with the shape of the first input.</summary>
    /// <param name="inputShapes">The shape of each input. Free dimensions are asked about again once they are known.</param>
    public virtual IList<NDShape> InferOutputs(IList<NDShape> inputShapes) => [inputShapes[0]];

    /// <summary>Computes the outputs.</summary>
    /// <param name="inputs">The value of each input.</param>
    /// <param name="outputs">A buffer of zeros for each output, to be written into.</param>
    public abstract void Forward(InputBuffer<T>[] inputs, OutputBuffer<T>[] outputs);

    /// <summary>Computes the inputs' gradients. It is called only if a gradient has to pass through the function.</summary>
    /// <param name="inputs">The value of each input.</param>
    /// <param name="outputs">What <see cref="Forward"/> computed from them.</param>
    /// <param name="outputGradients">The gradient of each output.</param>
    /// <param name="inputGradients">
    /// A buffer of zeros for each input, to be written into. That of an input without dynamic axes takes the sum over the samples.
    /// </param>
    public virtual void Backward(InputBuffer<T>[] inputs, InputBuffer<T>[] outputs, InputBuffer<T>[] outputGradients, OutputBuffer<T>[] inputGradients) =>
        throw new NotSupportedException($"The user function {OpName} has no Backward. Write one, or use StopGradient on its output.");

    /// <summary>The settings that a model file keeps, and gives to the registered factory. By default, none.</summary>
    public virtual CNTKDictionary Serialize() => new();

    /// <summary>Adds the operation to a graph. The graph and its clones all call this same object.</summary>
    /// <param name="inputs">Its operands.</param>
    /// <param name="name">A name for the result.</param>
    /// <exception cref="ArgumentOutOfRangeException">There are no inputs, or <see cref="InferOutputs"/> gives no usable shapes.</exception>
    public Function Apply(IEnumerable<Variable> inputs, string name = "") => Interpreter.Call<Function>(
        "cntk_bridge.interop.apply_user_function", Members(), Argument.Of(inputs, nameof(inputs)), Argument.Of(name, nameof(name)));

    /// <summary>The arguments of interop.ManagedUserFunction, which keeps this object alive through them.</summary>
    internal unsafe object?[] Members()
    {
        UserFunction.Pass pass = Run;
        Func<IList<NDShape>, IList<NDShape>> infer = InferOutputs;
        return
        [
            Argument.NotNull(OpName, nameof(OpName)),
            Argument.ElementType.Of<T>().Member,
            NeedsZeros,
            infer.Method.DeclaringType == typeof(UserFunction<T>) ? null : Interpreter.Callable(infer),
            Interpreter.Callable((string _) => Serialize()),
            Marshal.GetFunctionPointerForDelegate(pass).ToInt64(),
            (Action)(() =>
            {
                GC.KeepAlive(pass);
                Interlocked.Exchange(ref failure, null)?.Throw();
            }),
        ];
    }

    private static unsafe TBuffer[] Read<TBuffer>(ref long* table, Func<IntPtr, TBuffer> make, List<InputBuffer<T>> made)
        where TBuffer : InputBuffer<T>
    {
        var buffers = new TBuffer[*table++];
        for (int i = 0; i < buffers.Length; i++)
        {
            made.Add(buffers[i] = make((IntPtr)table));
            table += InputBuffer<T>.HeaderLength + buffers[i].Rank;
        }

        return buffers;
    }

    /// <summary>The table says whether this is Backward, and then has each argument: its count, and its buffers.</summary>
    private unsafe int Run(long* table)
    {
        var made = new List<InputBuffer<T>>();
        try
        {
            bool isBackward = *table++ != 0;
            InputBuffer<T>[] inputs = Read(ref table, at => new InputBuffer<T>(at), made);
            if (isBackward)
            {
                InputBuffer<T>[] outputs = Read(ref table, at => new InputBuffer<T>(at), made);
                InputBuffer<T>[] gradients = Read(ref table, at => new InputBuffer<T>(at), made);
                Backward(inputs, outputs, gradients, Read(ref table, at => new OutputBuffer<T>(at), made));
            }
            else
            {
                Forward(inputs, Read(ref table, at => new OutputBuffer<T>(at), made));
            }

            return 0;
        }
        catch (Exception error)
        {
            failure = ExceptionDispatchInfo.Capture(error);
            return 1;
        }
        finally
        {
            made.ForEach(buffer => buffer.Expire());
        }
    }
}
