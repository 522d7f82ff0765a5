using System.Diagnostics.Contracts;
using System.Reflection;
using System.Runtime.InteropServices;
using Python.Runtime;

namespace CNTK.Bridge;

internal static partial class Interpreter
{
    /// <summary>
    /// The few functions of Python's C API that every call uses. pythonnet makes a finalizable object of each
    /// temporary, which costs more than a small call does. None of these takes over a reference from its caller.
    /// All but <see cref="Borrow"/> and the constructor of <see cref="Gil"/> need the GIL.
    /// </summary>
    internal static unsafe class Native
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
        private static PyObject adoptionList = null!;
        private static PyObject zero = null!;

        [UnmanagedFunctionPointer(CallingConvention.Cdecl)]
        private delegate void Destructor(IntPtr capsule);

        public static BorrowedReference None { get; private set; }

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
            None = Borrow(Global("builtins.None"));
            zero = new PyInt(0);
            adoptionList = new PyList([zero]);
        }

        /// <summary>Valid only while the caller keeps the <see cref="PyObject"/> alive.</summary>
#pragma warning disable CS0612 // pythonnet has no other way to the address.
        public static BorrowedReference Borrow(PyObject target) => new(target.Handle);
#pragma warning restore CS0612

        [Pure]
        public static NewReference NewRef(PyObject target)
        {
            NewReference reference = NewRef(Borrow(target));
            GC.KeepAlive(target);
            return reference;
        }

        [Pure]
        public static NewReference NewRef(BorrowedReference target)
        {
            incRef(target.Address);
            return new NewReference(target.Address);
        }

        /// <summary>Only for <see cref="StoredReference.Release"/>. Python ignores a null address.</summary>
        public static void DecRef(IntPtr address) => decRef(address);

        /// <summary>pythonnet has no public constructor from an address, so the object goes through a list.</summary>
        public static PyObject ToPyObject(BorrowedReference target)
        {
            SetElement(Borrow(adoptionList), 0, target);
            PyObject adopted = adoptionList.GetItem(zero);
            SetElement(Borrow(adoptionList), 0, None);
            return adopted;
        }

        /// <summary>The callee is a function, or the name of a method of the first argument.</summary>
        [Pure]
        public static NewReference Call(PyObject callee, bool isMethod, BorrowedReference* arguments, int positional, PyObject? keywords = null)
        {
            IntPtr names = keywords is null ? IntPtr.Zero : Borrow(keywords).Address;
            return Check((isMethod ? callMethod : call)(Borrow(callee).Address, (IntPtr*)arguments, positional, names));
        }

        [Pure]
        public static NewReference GetAttr(BorrowedReference target, PyObject name) => Check(getAttr(target.Address, Borrow(name).Address));

        [Pure]
        public static NewReference GetItem(BorrowedReference target, BorrowedReference key) => Check(getItem(target.Address, key.Address));

        public static void SetItem(BorrowedReference target, BorrowedReference key, BorrowedReference value) =>
            CheckNumber(setItem(target.Address, key.Address, value.Address));

        [Pure]
        public static NewReference Element(BorrowedReference sequence, int index) => Check(element(sequence.Address, index));

        public static long Length(BorrowedReference target) => CheckNumber(length(target.Address));

        [Pure]
        public static NewReference NewDict() => Check(newDict());

        [Pure]
        public static NewReference NewList(BorrowedReference[] elements)
        {
            NewReference list = Check(newList(elements.Length));
            for (int i = 0; i < elements.Length; i++)
            {
                SetElement(list.Borrow(), i, elements[i]);
            }

            return list;
        }

        /// <summary>An object that frees the handle when Python destroys it.</summary>
        [Pure]
        public static NewReference NewCapsule(GCHandle handle) =>
            Check(newCapsule(GCHandle.ToIntPtr(handle), IntPtr.Zero, Marshal.GetFunctionPointerForDelegate(FreeHandle)));

        [Pure]
        public static NewReference FromInteger(long number) => Check(fromInteger(number));

        public static long ToInteger(BorrowedReference number) => CheckNumber(toInteger(number.Address));

        public static double ToReal(BorrowedReference number)
        {
            double real = toReal(number.Address);
            return real == -1 && error() != IntPtr.Zero ? throw throwError() : real;
        }

        public static bool IsTrue(BorrowedReference target) => CheckNumber(isTrue(target.Address)) != 0;

        private static void SetElement(BorrowedReference list, int index, BorrowedReference value)
        {
            incRef(value.Address); // PyList_SetItem steals a reference, even when it fails.
            CheckNumber(setElement(list.Address, index, value.Address));
        }

        [Pure]
        private static NewReference Check(IntPtr result) => result == IntPtr.Zero ? throw throwError() : new NewReference(result);

        private static long CheckNumber(long result) => result == -1 && error() != IntPtr.Zero ? throw throwError() : result;

        /// <summary>Holds the GIL until it is disposed, on the same thread.</summary>
        public readonly ref struct Gil()
        {
            private readonly int before = ensureGil();

            public void Dispose() => releaseGil(before);
        }
    }
}
