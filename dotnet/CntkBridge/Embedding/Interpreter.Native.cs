using System.Reflection;
using System.Runtime.InteropServices;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    /// <summary>
    /// The few functions of Python's C API that every call uses. pythonnet makes a finalizable object of each
    /// temporary, which costs more than a small call does. An <see cref="IntPtr"/> that one of these returns is a
    /// reference that its receiver must release. All but the constructor of <see cref="Gil"/> need the GIL.
    /// </summary>
    private static unsafe class Native
    {
        private static readonly Destructor FreeHandle = capsule => GCHandle.FromIntPtr(capsulePointer(capsule, IntPtr.Zero)).Free();

        private static delegate* unmanaged[Cdecl]<int> ensureGil;
        private static delegate* unmanaged[Cdecl]<int, void> releaseGil;
        private static delegate* unmanaged[Cdecl]<IntPtr, void> incRef;
        private static delegate* unmanaged[Cdecl]<IntPtr, void> decRef;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr*, nint, IntPtr, IntPtr> call;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr*, nint, IntPtr, IntPtr> callMethod;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr> getAttr;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr> getItem;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr, int> setItem;
        private static delegate* unmanaged[Cdecl]<IntPtr, nint, IntPtr> element;
        private static delegate* unmanaged[Cdecl]<IntPtr, nint, IntPtr, int> setElement;
        private static delegate* unmanaged[Cdecl]<IntPtr, nint> length;
        private static delegate* unmanaged[Cdecl]<IntPtr> newDict;
        private static delegate* unmanaged[Cdecl]<nint, IntPtr> newList;
        private static delegate* unmanaged[Cdecl]<long, IntPtr> fromInteger;
        private static delegate* unmanaged[Cdecl]<IntPtr, long> toInteger;
        private static delegate* unmanaged[Cdecl]<IntPtr, double> toReal;
        private static delegate* unmanaged[Cdecl]<IntPtr, int> isTrue;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr, IntPtr> newCapsule;
        private static delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr> capsulePointer;
        private static delegate* unmanaged[Cdecl]<IntPtr> error;
        private static Func<Exception> throwError = null!;
        private static PyObject hatch = null!;
        private static PyObject zero = null!;

        [UnmanagedFunctionPointer(CallingConvention.Cdecl)]
        private delegate void Destructor(IntPtr capsule);

        public static IntPtr None { get; private set; }

        public static void Connect(PyObject interop)
        {
            void* Find(string name) => (void*)interop.InvokeMethod("address_of", new PyString(name)).As<long>();

            ensureGil = (delegate* unmanaged[Cdecl]<int>)Find("PyGILState_Ensure");
            releaseGil = (delegate* unmanaged[Cdecl]<int, void>)Find("PyGILState_Release");
            incRef = (delegate* unmanaged[Cdecl]<IntPtr, void>)Find("Py_IncRef");
            decRef = (delegate* unmanaged[Cdecl]<IntPtr, void>)Find("Py_DecRef");
            call = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr*, nint, IntPtr, IntPtr>)Find("PyObject_Vectorcall");
            callMethod = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr*, nint, IntPtr, IntPtr>)Find("PyObject_VectorcallMethod");
            getAttr = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr>)Find("PyObject_GetAttr");
            getItem = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr>)Find("PyObject_GetItem");
            setItem = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr, int>)Find("PyObject_SetItem");
            element = (delegate* unmanaged[Cdecl]<IntPtr, nint, IntPtr>)Find("PySequence_GetItem");
            setElement = (delegate* unmanaged[Cdecl]<IntPtr, nint, IntPtr, int>)Find("PyList_SetItem");
            length = (delegate* unmanaged[Cdecl]<IntPtr, nint>)Find("PyObject_Size");
            newDict = (delegate* unmanaged[Cdecl]<IntPtr>)Find("PyDict_New");
            newList = (delegate* unmanaged[Cdecl]<nint, IntPtr>)Find("PyList_New");
            fromInteger = (delegate* unmanaged[Cdecl]<long, IntPtr>)Find("PyLong_FromLongLong");
            toInteger = (delegate* unmanaged[Cdecl]<IntPtr, long>)Find("PyLong_AsLongLong");
            toReal = (delegate* unmanaged[Cdecl]<IntPtr, double>)Find("PyFloat_AsDouble");
            isTrue = (delegate* unmanaged[Cdecl]<IntPtr, int>)Find("PyObject_IsTrue");
            newCapsule = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr, IntPtr>)Find("PyCapsule_New");
            capsulePointer = (delegate* unmanaged[Cdecl]<IntPtr, IntPtr, IntPtr>)Find("PyCapsule_GetPointer");
            error = (delegate* unmanaged[Cdecl]<IntPtr>)Find("PyErr_Occurred");
            throwError = (Func<Exception>)typeof(PythonException)
                .GetMethod("ThrowLastAsClrException", BindingFlags.Static | BindingFlags.Public | BindingFlags.NonPublic)
                .CreateDelegate(typeof(Func<Exception>));
            (None, zero) = (Peek(Global("builtins.None")), new PyInt(0));
            hatch = new PyList([zero]);
        }

        /// <summary>No new reference: the pointer is good only while the object is held.</summary>
#pragma warning disable CS0612 // pythonnet has no other way to it.
        public static IntPtr Peek(PyObject target) => target.Handle;
#pragma warning restore CS0612

        public static IntPtr Retain(PyObject target)
        {
            IntPtr retained = Retain(Peek(target));
            GC.KeepAlive(target);
            return retained;
        }

        public static IntPtr Retain(IntPtr target)
        {
            incRef(target);
            return target;
        }

        public static void Release(IntPtr target) => decRef(target);

        /// <summary>Gives a reference to pythonnet, which takes none from outside, by way of a list.</summary>
        public static PyObject Adopt(IntPtr target)
        {
            Check(setElement(Peek(hatch), 0, target));
            PyObject adopted = hatch.GetItem(zero);
            Check(setElement(Peek(hatch), 0, Retain(None)));
            return adopted;
        }

        /// <summary>The callee is a function, or the name of a method of the first argument.</summary>
        public static IntPtr Call(PyObject callee, bool isMethod, IntPtr* arguments, int positional, PyObject? keywords = null) =>
            Check((isMethod ? callMethod : call)(Peek(callee), arguments, positional, keywords is null ? IntPtr.Zero : Peek(keywords)));

        public static IntPtr GetAttr(IntPtr target, PyObject name) => Check(getAttr(target, Peek(name)));

        public static IntPtr GetItem(IntPtr target, IntPtr key) => Check(getItem(target, key));

        public static void SetItem(IntPtr target, IntPtr key, IntPtr value) => Check(setItem(target, key, value));

        public static IntPtr Element(IntPtr sequence, int index) => Check(element(sequence, index));

        public static long Length(IntPtr target) => Check((long)length(target));

        public static IntPtr NewDict() => Check(newDict());

        public static IntPtr NewList(IntPtr[] elements)
        {
            IntPtr list = Check(newList(elements.Length));
            for (int i = 0; i < elements.Length; i++)
            {
                Check(setElement(list, i, Retain(elements[i])));
            }

            return list;
        }

        /// <summary>An object that frees the handle when Python destroys it.</summary>
        public static IntPtr NewCapsule(GCHandle handle) =>
            Check(newCapsule(GCHandle.ToIntPtr(handle), IntPtr.Zero, Marshal.GetFunctionPointerForDelegate(FreeHandle)));

        public static IntPtr FromInteger(long number) => Check(fromInteger(number));

        public static long ToInteger(IntPtr number) => Check(toInteger(number));

        public static double ToReal(IntPtr number)
        {
            double real = toReal(number);
            Check(real == -1 ? -1 : 0);
            return real;
        }

        public static bool IsTrue(IntPtr target) => Check(isTrue(target)) != 0;

        private static IntPtr Check(IntPtr result) => result == IntPtr.Zero ? throw throwError() : result;

        private static long Check(long result) => result == -1 && error() != IntPtr.Zero ? throw throwError() : result;

        /// <summary>Holds the GIL until it is disposed, on the same thread.</summary>
        public readonly ref struct Gil()
        {
            private readonly int before = ensureGil();

            public void Dispose() => releaseGil(before);
        }

        /// <summary>Releases a reference when it is disposed.</summary>
        public readonly ref struct Owned(IntPtr pointer)
        {
            public IntPtr Pointer { get; } = pointer;

            public void Dispose() => Release(Pointer);
        }
    }
}
