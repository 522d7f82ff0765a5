namespace CNTK.Bridge;

/// <summary>An element of which a vector, pair or map keeps its own wrapper, so that the program may dispose of the one it passed.</summary>
internal interface IElement
{
    /// <summary>Makes the wrapper that the container keeps. A type that C++ passed by value is copied.</summary>
    object Copy();

    /// <summary>Makes a wrapper for a program that reads the container. Changes through it reach the element.</summary>
    object Share();
}
